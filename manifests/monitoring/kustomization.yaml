# For the Prometheus operator, beside ../deployment or ../rayjob.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stormray-system
resources:
  - servicemonitor.yaml
  - prometheusrule.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: stormray
