"""Fast arithmetic on a round's updates, for rules and attacks."""
