"""Pure decisions about children: observations in, actions out. No I/O, no clock."""
