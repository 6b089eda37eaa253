# Four groups, each a router, three prefill workers and a decode worker that spans two nodes.
# A group takes 22 GPUs, and all of it must share one rack.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: chat
spec:
  replicas: 4
  selector:
    matchLabels:
      app: chat
  template:
    metadata:
      labels:
        app: chat
    spec:
      topologyPolicy:
        scope: RoleSet
        key: stormray.dev/rack
        mode: Required
      roles:
        - name: router
          replicas: 1
          template:
            spec:
              containers:
                - name: router
                  image: example.com/router:1
                  resources:
                    requests:
                      cpu: "2"
                      memory: 4Gi
        - name: prefill
          replicas: 3
          stateful: true
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits:
                      nvidia.com/gpu: 2
        - name: decode
          replicas: 1
          podGroupSize: 2
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits:
                      nvidia.com/gpu: 8
