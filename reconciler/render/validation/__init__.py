"""Checks of a spec that the CRDs' schema cannot make. Each raises InvalidSpec, with the field and a fix.

`pod_template` checks a role's pod template, `topology` finds placement settings that contradict each other,
and `start_order` finds a `startsAfter` that could never finish.
"""
