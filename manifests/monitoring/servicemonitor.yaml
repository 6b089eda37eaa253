apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: stormray
spec:
  # Gives every series job="stormray".
  jobLabel: app.kubernetes.io/part-of
  selector:
    matchLabels:
      app.kubernetes.io/part-of: stormray
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: 15s
      scrapeTimeout: 10s
