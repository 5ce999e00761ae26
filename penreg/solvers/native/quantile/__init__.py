"""Absolute and Quantile losses: the simplex method for L1, and an interior-point one beyond."""
