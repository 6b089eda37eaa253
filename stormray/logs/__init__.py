"""The controller's log: what a line holds, what it must not, and how every line gets there."""
