"""The pure half of the controllers: observations go in and frozen steps come out, with no I/O and no clock.

`roleset/`, `stormservice/` and `podset.py` say what each kind's spec calls for, and what its status is.
`rollout.py` is the surge and unavailability arithmetic that they share. `deletion_safety.py` holds back the
deletions that a freeze, an outage, a PodDisruptionBudget or a silent placement actor forbids, and its result
is what `reconciler.runtime.controllers` applies. `pdb.py` says what each PodDisruptionBudget asks for,
`orphans.py` who may adopt an object, `rivals.py` which writes are another controller's, and `pending.py` what
a dry run would go on to do. `conditions.py` names every condition, and `random_names.py` keeps a generated
name until its object exists. `admitted.py` adds to a pod's shape what admission will.
"""
