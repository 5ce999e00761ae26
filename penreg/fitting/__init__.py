"""The steps from a model and its data to a result. They know no particular solver."""
