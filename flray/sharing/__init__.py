"""Hands a study to another person: `flray export` writes one file, and `flray verify` checks it."""
