"""Graphs: who talks to whom where there is no server."""
