"""Compression: the code in which a client sends its update."""
