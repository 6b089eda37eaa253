# Decode starts once prefill is ready, in room that was reserved for it in the same rack.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: start-order
spec:
  replicas: 4
  selector:
    matchLabels: {app: start-order}
  template:
    metadata:
      labels: {app: start-order}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      roleOptions:
        decode: {startsAfter: [prefill]}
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
