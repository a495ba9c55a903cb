"""Everything that uses MLflow, and the local files in which rounds wait to be sent there."""
