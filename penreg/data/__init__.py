"""Data intake: checking arrays and frames, naming and scaling columns, and dealing folds."""
