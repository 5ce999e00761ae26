"""The Bayesian lasso, ridge and bridge."""
