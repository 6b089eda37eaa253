"""Pure functions from an owner's spec to the names, hashes and bodies of its children.

- `specs` parses a spec and resolves its budgets and hashes, once `validation/` has checked it.
- `canonical` hashes templates, `names` names children, and `slots` assigns objects to shards.
- `service` renders a StormService's children, `replicas` a role's pods and PodSets, `gangs` PodGroups and
  `pdb` PodDisruptionBudgets, `scaler` RoleScalers. `metadata` is what all of them carry.
- `affinity` adds the co-location term and the pin to a pod, and `spread` its topology spread constraints.
"""
