"""A cluster's nodes and pods at one moment, for the commands that work on a copy.

`snapshot` reads them from the API server. `dump` reads them from kubectl's output, which `dump_items` parses
an object at a time. `validation` finds the mistakes in a file that the API server would have refused.
"""
