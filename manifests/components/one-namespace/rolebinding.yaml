apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stormray-manage
  namespace: set-from-stormray-namespace
  labels:
    app.kubernetes.io/part-of: stormray
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: stormray-manage}
subjects:
  - {kind: ServiceAccount, name: stormray, namespace: stormray-system}
