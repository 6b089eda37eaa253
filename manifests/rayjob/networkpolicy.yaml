# The two holes that a Ray cluster needs in ../base/networkpolicy.yaml.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: stormray-ray
  namespace: stormray-system
spec:
  podSelector: &ray-nodes
    matchLabels:
      app.kubernetes.io/part-of: stormray
      ray.io/is-ray-node: "yes"
  policyTypes: [Ingress]
  ingress:
    # Ray's nodes talk on ports that they choose at random.
    - from:
        - podSelector: *ray-nodes
    # The jobs API, for the submitter and for KubeRay's operator.
    - ports:
        - {protocol: TCP, port: 8265}
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/part-of: stormray
              app.kubernetes.io/component: submitter
        - podSelector:
            matchLabels:
              app.kubernetes.io/component: kuberay-operator
          namespaceSelector:
            matchExpressions:
              - key: kubernetes.io/metadata.name
                operator: In
                # Keep or add the one where your operator runs.
                values: [kuberay-system, ray-system, default]
