"""A whole cluster on a virtual clock: the production planners and engine, without Kubernetes or Ray.

`api_server` stores the objects and admits pods, and `nodes` is kube-scheduler and the kubelets. `controller`
drives `services`, `rolesets` and the engine over watches that can lag. `cluster` puts them together.

`trial` runs one seed: `workload` makes its fleet and `faults` disturbs it. `safety` judges every write, and
`promise` the state once all is quiet. Both read the raw objects through `facts`, and share no code with the
solver. `room` has the fleets, faults and checks for moves and preemptions, and `serving` those for
drains, scalers and recreations.
"""
