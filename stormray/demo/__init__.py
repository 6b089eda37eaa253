"""`stormray demo`: a sandbox, the controller and a service, in one command.

`show` runs the steps, and `progress` prints them. `demand` reads what the manifests ask for, `nodes` builds
nodes that offer it, and `prerequisites` creates the other objects that the pods need. `snapshot` reads the
result, and `picture` draws it. `make_room` is the scenario in which groups move for a larger one.
"""
