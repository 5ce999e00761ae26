"""Solvers, and the choice among them."""
