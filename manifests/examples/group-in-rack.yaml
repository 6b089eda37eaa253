# Each group's prefill and decode share a rack. A group that fits in none gets no pods, so that no GPU
# idles in half a group: the choice for a cluster of fixed size.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: group-in-rack
spec:
  replicas: 3
  selector:
    matchLabels: {app: group-in-rack}
  template:
    metadata:
      labels: {app: group-in-rack}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: prefill
          replicas: 2
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 2}
        - name: decode
          replicas: 1
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 8}
