"""Training algorithms: what a client computes and sends, and what the server makes of it."""
