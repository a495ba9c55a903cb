"""Protocols: who steps when."""
