# Whoever reaches Ray's ports and has its token holds the controller's rights. Only metrics are open.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stormray
  namespace: stormray-system
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/part-of: stormray
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {protocol: TCP, port: 9464}
