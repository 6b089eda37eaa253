"""Pure decisions about where groups go. No I/O, no clock."""
