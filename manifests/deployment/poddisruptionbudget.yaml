apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stormray
  namespace: stormray-system
spec:
  maxUnavailable: 1
  # A controller that cannot start must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: stormray
      app.kubernetes.io/component: driver
