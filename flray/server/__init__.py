"""The server's step: from a round's updates to the next global model."""
