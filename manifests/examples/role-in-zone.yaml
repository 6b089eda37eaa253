# Each role's pods share a zone, across all groups. Two roles may be in different zones.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: role-in-zone
spec:
  replicas: 3
  selector:
    matchLabels: {app: role-in-zone}
  template:
    metadata:
      labels: {app: role-in-zone}
    spec:
      topologyPolicy: {scope: Role, key: topology.kubernetes.io/zone, mode: Required}
      roles:
        - name: prefill
          replicas: 1
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 8}
        - name: decode
          replicas: 1
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 8}
