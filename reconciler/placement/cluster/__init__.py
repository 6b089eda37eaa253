"""What is on each node, as kube-scheduler's cache knows it.

`cache` holds the allocations and raises events when they change. `capacity` has what is free, `topology`
the labels and taints, and `pod_index` which pods a selector matches. `pod_info` adds classes and volumes to
a pod. `node_health` tells a lost node from an outage, and `watch_progress` how far the watch lags.
`quotas` has each namespace's ResourceQuotas, and `holders` names who has a resource.
"""
