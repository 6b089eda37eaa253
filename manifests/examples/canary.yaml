# A new template reaches one group of the four, and the rest after `stormray rollout promote canary`.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: canary
spec:
  replicas: 4
  updateStrategy: {partition: 75%}
  progressDeadlineSeconds: 1800
  selector:
    matchLabels: {app: canary}
  template:
    metadata:
      labels: {app: canary}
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
