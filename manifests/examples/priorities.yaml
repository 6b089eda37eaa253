# Batch groups use the racks that production does not need. When production grows, each new group
# preempts whole batch groups in one rack, and those wait until there is capacity again.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: inference-production
value: 1000
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: inference-batch
value: 100
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: production
spec:
  replicas: 2
  selector:
    matchLabels: {app: production}
  template:
    metadata:
      labels: {app: production}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      whenUnplaceable: Hold
      # Under Hold the default is Never.
      preemptionPolicy: PreemptLowerPriority
      roles:
        - name: engine
          replicas: 2
          template:
            spec:
              priorityClassName: inference-production
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 8}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: batch
spec:
  replicas: 4
  selector:
    matchLabels: {app: batch}
  template:
    metadata:
      labels: {app: batch}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: 2
          template:
            spec:
              priorityClassName: inference-batch
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 4}
