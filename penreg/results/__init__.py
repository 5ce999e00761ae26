"""What a model returns: fits, paths and cross-validation curves."""
