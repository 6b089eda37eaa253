"""Devices that Dynamic Resource Allocation hands out, counted as resources of their nodes.

`selectors` evaluates CEL, with the functions of `cel_library`. `inventory` sorts each node's devices into
kinds, `resources` turns kinds and requests into amounts of resources, and `catalog` keeps both up to date
with the cluster's slices, classes and claim templates.
"""
