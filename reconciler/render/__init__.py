"""Pure: names, hashes and child objects."""
