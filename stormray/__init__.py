"""The `stormray` command, and the sandbox that the demo and the tests run on.

- `cli/` parses arguments and prints. Each command's work is in the package of its name: `demo/`, `doctor/`,
  `rollout/`, `status/` and `topology/`.
- `simulate/` serves `plan`, `explain` and `rebalance`, on a snapshot of the cluster that `inventory/` reads.
- `job/` submits the controller to a Ray cluster, `launch` runs it as a child process, and `logs/` formats its
  log.
- `sandbox/` is a real control plane with simulated nodes.
- `reference/` generates the manual's reference pages, and `common/` holds what the commands share.
"""
