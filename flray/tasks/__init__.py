"""What a federation learns: the loss, the metrics and the headline score."""
