# Two services of small groups that may be moved, and last one whose group needs a whole rack.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: chat
spec:
  replicas: 4
  movable: true
  selector:
    matchLabels: {app: chat}
  template:
    metadata:
      labels: {app: chat}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      roles:
        - name: chat
          replicas: 1
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 4}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: embed
spec:
  replicas: 4
  movable: true
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      roles:
        - name: embed
          replicas: 1
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 2}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: large
spec:
  replicas: 1
  selector:
    matchLabels: {app: large}
  template:
    metadata:
      labels: {app: large}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: large
          replicas: 2
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 8}
