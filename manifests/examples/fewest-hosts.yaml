# A group keeps to one host if it can. This one needs 12 GPUs, so on hosts of 8 it is split over two.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: fewest-hosts
spec:
  replicas: 2
  selector:
    matchLabels: {app: fewest-hosts}
  template:
    metadata:
      labels: {app: fewest-hosts}
    spec:
      topologyPolicy: {scope: RoleSet, key: kubernetes.io/hostname, mode: Preferred}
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
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 4}
