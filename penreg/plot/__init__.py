"""Pictures of arrays. Nothing here knows about models, solvers or results."""
