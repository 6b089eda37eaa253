# Each group is in one rack, and the groups are even over zones, so half survive a zone's outage.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: spread-groups
spec:
  replicas: 4
  selector:
    matchLabels: {app: spread-groups}
  template:
    metadata:
      labels: {app: spread-groups}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      spreadPolicy:
        - {key: topology.kubernetes.io/zone, maxSkew: 1, mode: Required}
      roles:
        - name: prefill
          replicas: 1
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
                    limits: {nvidia.com/gpu: 4}
