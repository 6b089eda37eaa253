"""The chaos suite. See docs/chaos.md."""
