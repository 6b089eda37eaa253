# No other kustomization includes these: deleting a CRD deletes every service, and AIBrix may own them.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - podsets.yaml
  - rolescalers.yaml
  - rolesets.yaml
  - stormservices.yaml
