"""Exact fits for Absolute and Quantile losses with L1 penalties, by the simplex method."""
