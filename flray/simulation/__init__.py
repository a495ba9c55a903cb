"""Runs a cell: connects its protocol to the clients' workers and the server, round by round."""
