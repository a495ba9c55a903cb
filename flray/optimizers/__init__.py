"""Server optimisers: how the defence's result moves the global model."""
