# Every group shares one zone, so that any prefill worker can hand over to any decode worker.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: service-in-zone
spec:
  replicas: 3
  selector:
    matchLabels: {app: service-in-zone}
  template:
    metadata:
      labels: {app: service-in-zone}
    spec:
      topologyPolicy: {scope: StormService, key: topology.kubernetes.io/zone, mode: Required}
      roles:
        - name: prefill
          replicas: 1
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 4}
        - name: decode
          replicas: 1
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 4}
