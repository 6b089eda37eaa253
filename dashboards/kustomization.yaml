# One ConfigMap, with the label that Grafana's dashboard sidecar looks for.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stormray-system
configMapGenerator:
  - name: stormray-dashboards
    files: [stormray-fleet.json, stormray-placement.json, stormray-internals.json]
generatorOptions:
  disableNameSuffixHash: true
  labels:
    app.kubernetes.io/name: stormray
    grafana_dashboard: "1"
