# A drain takes down one whole group at a time, and a group whose rack gets too small moves.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: drain-safe
spec:
  replicas: 4
  disruptionTolerance: {maxUnavailable: 1}
  selector:
    matchLabels: {app: drain-safe}
  template:
    metadata:
      labels: {app: drain-safe}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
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
