# An HPA for each role, through its RoleScaler. They need a metrics adapter that serves the pod metric
# running_requests. Requests get four minutes to finish before a scale-in deletes their pod.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: scaled-roles
spec:
  replicas: 2
  selector:
    matchLabels: {app: scaled-roles}
  template:
    metadata:
      labels: {app: scaled-roles}
    spec:
      topologyPolicy: {scope: RoleSet, key: stormray.dev/rack, mode: Required}
      spreadPolicy:
        - {key: stormray.dev/rack, mode: Required}  # So that each group has a rack to grow in.
      roleOptions:
        prefill: {scaler: true}
        decode: {scaler: true}
      roles:
        - name: prefill
          replicas: 1
          drain: {timeoutSeconds: 240}
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 2}
        - name: decode
          replicas: 1
          podGroupSize: 2
          drain: {timeoutSeconds: 240}
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 2}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: scaled-roles-prefill
spec:
  scaleTargetRef: {apiVersion: stormray.dev/v1alpha1, kind: RoleScaler, name: scaled-roles-prefill}
  minReplicas: 2  # One for each group.
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: running_requests}
        target: {type: AverageValue, averageValue: "4"}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: scaled-roles-decode
spec:
  scaleTargetRef: {apiVersion: stormray.dev/v1alpha1, kind: RoleScaler, name: scaled-roles-decode}
  minReplicas: 2
  maxReplicas: 4
  metrics:
    - type: Pods
      pods:
        metric: {name: running_requests}
        target: {type: AverageValue, averageValue: "32"}
