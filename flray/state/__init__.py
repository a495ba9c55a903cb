"""What changes from round to round, and its checkpoint."""
