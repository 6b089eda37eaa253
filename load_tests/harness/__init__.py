"""The scenarios of `stormray-load run`, and how they are measured. See docs/load-testing.md."""
