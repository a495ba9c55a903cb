"""The clients' step: from the global model to an update, honestly or not."""
