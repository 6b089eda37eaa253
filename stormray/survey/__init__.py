"""`stormray plan`, `explain` and `topology`: answers from one reading of a cluster, with no write to it."""
