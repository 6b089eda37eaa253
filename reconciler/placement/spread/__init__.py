"""How evenly pods and groups lie over domains.

`constraints` is Kubernetes' PodTopologySpread for pods, on the counts of `pod_counts` and the arithmetic of
`skew`. `policy` is a service's `spreadPolicy`, for whole groups.
"""
