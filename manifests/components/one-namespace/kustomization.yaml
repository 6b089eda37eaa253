# Confines writes to the namespace that the including kustomization sets as STORMRAY_NAMESPACE.
# It fits ../../deployment and ../../rayjob, and ../../one-namespace shows its use.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rolebinding.yaml
patches:
  - patch: |-
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        name: stormray-manage
replacements:
  - source: {kind: ConfigMap, name: stormray, fieldPath: data.STORMRAY_NAMESPACE}
    targets:
      - select: {kind: RoleBinding, name: stormray-manage}
        fieldPaths: [metadata.namespace]
