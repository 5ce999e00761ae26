"""Tools for showing why the penalized and constrained forms agree."""
