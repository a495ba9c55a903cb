"""Trains a network on one client's data: the settings, the rate by round, and the steps."""
