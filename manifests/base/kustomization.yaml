# What ../deployment and ../rayjob share. It runs nothing by itself.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - priorityclass.yaml
  - service.yaml
  - networkpolicy.yaml
# Every flag of `stormray run` has a variable. Merge yours into this map.
configMapGenerator:
  - name: stormray
    namespace: stormray-system
    literals:
      - STORMRAY_LOG_FORMAT=json
      - STORMRAY_METRICS_ADDRESS=:9464
labels:
  - pairs:
      app.kubernetes.io/part-of: stormray
