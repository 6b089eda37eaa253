"""Everything that observes, decides and writes, free of Ray."""
