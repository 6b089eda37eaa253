"""One node of the test cluster, until standard input ends: `python node.py SETTINGS_AS_JSON`.

`ray start` will not start a worker in the mode that keeps Ray on loopback, so this makes the call that it
and Ray's own test clusters make. It runs on a Python that has no Stormray.
"""

import json
import sys

from ray._private.accelerators import get_all_accelerator_resource_names
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.utils import write_ray_address

if __name__ == "__main__":
    settings = json.loads(sys.argv[1])
    head = "gcs_address" not in settings
    if not head:
        # Without Ray's extras a worker's agent starts sooner, and no job's driver runs there.
        sys.modules["ray.dashboard.optional_deps"] = None
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=0,
        num_gpus=0,
        # Ray asks a metadata address about any TPU that it was not told about.
        resources={name: 0 for name in get_all_accelerator_resource_names() if name != "GPU"},
        object_store_memory=80 * 2**20,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
        include_log_monitor=False,
        no_monitor=True,
        **settings,
    )
    node = Node(parameters, head=head, shutdown_at_exit=True, spawn_reaper=True)
    # Without it, Ray gives a job the address of any cluster that it finds on the machine.
    write_ray_address(node.gcs_address, settings["temp_dir"])
    print(f"started: {node.gcs_address} http://{node.webui_url}", flush=True)
    sys.stdin.read()
