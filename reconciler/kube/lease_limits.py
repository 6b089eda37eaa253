"""The bounds of a Lease's duration, in seconds. The command line reads them without loading a client."""

SHORTEST_SECONDS = 2
LONGEST_SECONDS = 3600
