"""`stormray simulate`: a history of demand, replayed through the production planners on a virtual clock.

`history` reads the demand. `replay` is the entry point and the loop: it drives each `service`, whose RoleSets
are made by `groups`, and `pods` stands in for the API server and kube-scheduler. `ledger` adds up what
happens into an `outcome`, which `text` and `html` show.
"""
