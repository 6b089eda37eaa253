# After a zone's outage, groups move back one at a time until the zones are even again.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: rebalanced
spec:
  replicas: 4
  rebalance: {cooldownSeconds: 300}
  selector:
    matchLabels: {app: rebalanced}
  template:
    metadata:
      labels: {app: rebalanced}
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
