"""`stormray doctor`: what would keep the controller from working, and how to fix it. It changes nothing.

`examination` runs the checks, `findings` has their types, and `output` prints them. Each other module is a
check: `crds`, `rights` (RBAC), `topology` (node labels), `rivals` (other controllers), `ray_setup`, and
`hand_back` (a return to AIBrix).
"""
