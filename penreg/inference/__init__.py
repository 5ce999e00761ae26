"""How sure a fit is: posteriors, selective intervals and the bootstrap."""
