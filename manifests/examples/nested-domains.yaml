# The group shares a zone, and inside it the two pods of each decode replica share a rack. Use an NVLink
# domain's label in the same way.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: nested-domains
spec:
  replicas: 2
  selector:
    matchLabels: {app: nested-domains}
  template:
    metadata:
      labels: {app: nested-domains}
    spec:
      topologyPolicy: {scope: RoleSet, key: topology.kubernetes.io/zone, mode: Required}
      roleOptions:
        decode:
          topologyPolicy: {key: stormray.dev/rack, mode: Required}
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
          replicas: 2
          podGroupSize: 2
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 6}
