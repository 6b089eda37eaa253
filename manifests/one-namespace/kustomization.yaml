# The Deployment, able to write only in the namespace "inference", which must exist.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../deployment
configMapGenerator:
  - name: stormray
    namespace: stormray-system
    behavior: merge
    literals:
      - STORMRAY_NAMESPACE=inference
components:
  - ../components/one-namespace
