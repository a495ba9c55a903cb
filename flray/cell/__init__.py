"""What a cell's config and data determine, the same for its clients and its server."""
