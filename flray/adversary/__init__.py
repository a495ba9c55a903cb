"""Runs the attacks that work on a round's updates: the attackers', and a curious server's."""
