"""Local solutions for the bridge penalty with q < 1, which is not convex."""
