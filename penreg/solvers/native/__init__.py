"""Solvers that need no CVXPY: drivers in NumPy, inner loops in Numba."""
