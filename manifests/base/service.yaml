# Headless: Prometheus scrapes the leader and each standby by its own address.
apiVersion: v1
kind: Service
metadata:
  name: stormray-metrics
  namespace: stormray-system
  labels:
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  # A driver that is not ready says why in its metrics.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/part-of: stormray
    app.kubernetes.io/component: driver
  ports:
    # By number, because on a Ray head KubeRay gives the name "metrics" to Ray's own port.
    - {name: metrics, port: 9464, targetPort: 9464}
