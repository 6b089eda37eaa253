# For a node autoscaler: pods are tied to a zone and not to a node, and a group without room gets Pending
# pods for the autoscaler to see. Naming the zones lets it grow one that has no node yet.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: autoscaled
spec:
  replicas: 2
  selector:
    matchLabels: {app: autoscaled}
  template:
    metadata:
      labels: {app: autoscaled}
    spec:
      pin: Domain
      whenUnplaceable: Delegate
      spreadPolicy:
        - {key: topology.kubernetes.io/zone, maxSkew: 1, mode: Required, domains: [z1, z2]}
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
