"""The front door: the command line and the sandbox."""
