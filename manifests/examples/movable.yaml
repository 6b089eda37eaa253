# Its groups move, successor first, to make room for a waiting group or to leave a cordoned node.
# So a drain ends although no group may be unavailable.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: movable
spec:
  replicas: 3
  movable: true
  disruptionTolerance: {maxUnavailable: 0}
  selector:
    matchLabels: {app: movable}
  template:
    metadata:
      labels: {app: movable}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      roles:
        - name: engine
          replicas: 2
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 4}
