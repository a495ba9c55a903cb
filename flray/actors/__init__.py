"""Everything that uses Ray: starting it, the actors, and handing out the cells."""
