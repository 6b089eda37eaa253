"""The API: the three kinds, and the slim views of Kubernetes objects that every other layer reads.

- `models/` defines StormService, RoleSet and PodSet, and `crds` generates the CRDs from them.
- `keys` lists every label, annotation and finalizer that is stored in a cluster.
- `views` decodes what a shard watches, and `cluster_views` and `quotas` what placement watches. `encoded`
  and `shared_labels` keep them small.
- `pods/` reads a pod spec as kube-scheduler does, and `selectors` matches labels.
- `placement`, `pins` and `outage` are what shards and the placement actor say to each other.
- `errors` holds the errors that a user can act on, and `text` the words that messages share.
"""
