"""Scores the global model, or each client's own, on the test set and the holdout."""
