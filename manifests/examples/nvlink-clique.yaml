# Prefill and decode in one NVLink domain, with GPUs claimed through DRA. Try it on `stormray sandbox --dra`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: four-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 4
            selectors:
              - cel:
                  expression: device.capacity["gpu.nvidia.com"].memory.compareTo(quantity("140Gi")) >= 0
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: nvlink-clique
spec:
  replicas: 2
  selector:
    matchLabels: {app: nvlink-clique}
  template:
    metadata:
      labels: {app: nvlink-clique}
    spec:
      topologyPolicy: {scope: RoleSet, key: nvidia.com/gpu.clique, mode: Required}
      # Lets the pods of one RoleSet share GPU memory across nodes.
      computeDomain: {claimName: imex}
      roles:
        - name: prefill
          replicas: 1
          template: &engine
            spec:
              resourceClaims:
                - {name: gpus, resourceClaimTemplateName: four-gpus}
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    claims: [{name: gpus}]
        - name: decode
          replicas: 1
          template: *engine
