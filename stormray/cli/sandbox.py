"""`stormray sandbox`."""

import shlex
from typing import Annotated

import typer

from stormray.common.signals import run_until_signalled
from stormray.sandbox import CLIQUE, GPU, RACK, Sandbox, Topology
from stormray.sandbox.topology import GPU_DRIVER


def sandbox(
    zones: Annotated[int, typer.Option(min=1, help="Number of zones.")] = Topology.zones,
    racks: Annotated[int, typer.Option(min=1, help="Racks in each zone.")] = Topology.racks,
    nodes: Annotated[int, typer.Option(min=0, help="Nodes in each rack.")] = Topology.nodes,
    gpus: Annotated[int, typer.Option(min=0, help="GPUs on each node.")] = Topology.gpus,
    dra: Annotated[
        bool, typer.Option("--dra", help="Publish the GPUs by DRA, with each rack an NVLink clique.")
    ] = False,
) -> None:
    """Run a real control plane with simulated nodes, until Ctrl-C."""
    run_until_signalled(_serve(Topology(zones, racks, nodes, gpus, dra=dra)))


async def _serve(topology: Topology) -> None:
    async with Sandbox(topology.build(), crds=True, dra=topology.dra) as box:
        gpus = f"GPUs of the DeviceClass {GPU_DRIVER}" if topology.dra else GPU
        labels = f"labels {RACK} and {CLIQUE}" if topology.dra else f"label {RACK}"
        kubeconfig = shlex.quote(box.kubeconfig)
        typer.echo(
            f"The sandbox is ready at {box.server}, with Stormray's CRDs installed.\n"
            f"Nodes: {len(box.nodes)}, each with {topology.gpus} {gpus}. "
            f"Zones: {topology.zones}. Racks: {topology.zones * topology.racks}, in {labels}.\n"
            "\nIn another terminal:\n\n"
            f"  export KUBECONFIG={kubeconfig}\n"
            f"  alias kubectl={shlex.quote(shlex.quote(box.kubectl))}\n"
            f"  kubectl get nodes -L {RACK}\n"
            "  stormray run\n"
            "\nCtrl-C stops the sandbox and deletes everything in it."
        )
        await box.run_forever()
