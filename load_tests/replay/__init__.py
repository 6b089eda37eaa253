"""A fleet larger than this machine could run, replayed as bytes through the production actors."""
