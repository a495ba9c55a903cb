"""The clients' side of a round: who sends the work out, and the workers that do it."""
