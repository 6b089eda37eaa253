"""Writes the example of `stormray simulate` beside this file: a cluster, services and a day of demand."""

import json
import math
import sys
from pathlib import Path
from random import Random

SEED = 1
RACKS, NODES_IN_RACK, GPUS_IN_NODE = 12, 4, 8
STEP_SECONDS = 600
# By service: the pods of a group, the GPUs of a pod, its mean replicas, and the hour at which it peaks.
SERVICES = {
    "embed": (1, 1, 24, 11),
    "rerank": (2, 1, 16, 16),
    "chat-8b": (2, 2, 14, 20),
    "code-32b": (3, 2, 8, 10),
    "chat-70b": (2, 4, 7, 19),
    "vision-90b": (2, 8, 3, 14),
    "reason-671b": (4, 8, 3, 17),
}

SERVICE = """\
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {{name: {name}}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      topologyPolicy: {{scope: RoleSet, key: example.com/rack, mode: Required}}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: {pods}
          template:
            spec:
              containers:
                - {{name: engine, image: "engine:1", resources: {{limits: {{nvidia.com/gpu: {gpus}}}}}}}
"""


def node(rack: int, number: int) -> str:
    name = f"r{rack:02}-n{number}"
    labels = {"kubernetes.io/hostname": name, "example.com/rack": f"r{rack:02}"}
    status = {"allocatable": {"pods": "110", "nvidia.com/gpu": str(GPUS_IN_NODE)}}
    metadata = {"name": name, "labels": labels}
    return json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status})


def demand(random: Random) -> list[str]:
    """Each service follows a daily wave, and drifts from it at random."""
    rows, drift, last = ["seconds,service,replicas"], dict.fromkeys(SERVICES, 0.0), dict[str, int]()
    for seconds in range(0, 86_400, STEP_SECONDS):
        for name, (_, _, mean, peak) in SERVICES.items():
            drift[name] = 0.85 * drift[name] + 0.5 * (random.random() - 0.5)
            wave = 0.25 * math.cos(2 * math.pi * (seconds / 3600 - peak) / 24)
            if (replicas := max(round(mean * (1 + wave + drift[name])), 0)) != last.get(name):
                rows.append(f"{seconds},{name},{replicas}")
                last[name] = replicas
    return rows


def write(folder: Path) -> None:
    nodes = ",\n".join(node(rack + 1, each + 1) for rack in range(RACKS) for each in range(NODES_IN_RACK))
    services = (
        SERVICE.format(name=name, pods=pods, gpus=gpus, replicas=mean)
        for name, (pods, gpus, mean, _) in SERVICES.items()
    )
    (folder / "cluster.json").write_text(f'{{"apiVersion": "v1", "kind": "List", "items": [\n{nodes}\n]}}\n')
    (folder / "services.yaml").write_text("---\n".join(services))
    (folder / "demand.csv").write_text("\n".join(demand(Random(SEED))) + "\n")


if __name__ == "__main__":
    write(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
