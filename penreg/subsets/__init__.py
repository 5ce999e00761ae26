"""The methods that the lasso replaces: best subset, and forward, backward and stepwise search."""
