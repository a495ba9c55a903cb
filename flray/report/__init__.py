"""Turns a grid's results into a page, tables and pictures. It imports neither MLflow nor Ray."""
