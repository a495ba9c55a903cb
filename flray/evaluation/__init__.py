"""Scores the global model on the test set and the holdout."""
