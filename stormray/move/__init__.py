"""`stormray move`: asking the controller to move groups, successor first, and following it.

`selection` finds the groups that are meant, and which of them cannot move. `requests` writes and removes the
annotation that asks, `progress` follows each move to its end, and `preview` is the dry run. `command` puts
them together, and `report` has what they fill in.
"""
