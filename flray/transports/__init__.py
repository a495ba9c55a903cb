"""A round's updates as the server can reach them: the one seam between clients and server."""
