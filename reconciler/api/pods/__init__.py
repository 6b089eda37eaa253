"""Pods as kube-scheduler reads them.

`spec` decodes the fields that bear on scheduling. `requests` adds up resources and host ports, with
`quantity` to parse them. `scheduling_rules` matches selectors, taints, affinity terms and spread constraints.
`shape` reduces a template to all of those, and `conditions` reads the scheduler's report on a pod.
`drain` has the annotations of a pod that is finishing its requests.
"""
