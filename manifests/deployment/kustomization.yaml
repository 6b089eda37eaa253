# The controller with Ray embedded, and a standby. It needs no operator.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - deployment.yaml
  - poddisruptionbudget.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: stormray
