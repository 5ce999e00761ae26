"""The route through CVXPY, which takes any convex model."""
