apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: stormray
# The highest that is not reserved for Kubernetes' own components.
value: 1000000000
description: Keeps Stormray from being preempted by the pods that it creates.
# It goes first in the scheduler's queue, but evicts no pod that serves.
preemptionPolicy: Never
