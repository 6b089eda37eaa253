"""The rounds in which the controller makes room, and one of its processes is killed while it does.

`scenarios` has the pool and what runs in it, `schedule` turns a seed into rounds, and `play` runs one.
"""
