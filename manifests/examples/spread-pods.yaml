# Each role's pods are even over zones. The generation label keeps outgoing pods out of the count
# during a rollout.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: spread-pods
spec:
  replicas: 1
  selector:
    matchLabels: {app: spread-pods}
  template:
    metadata:
      labels: {app: spread-pods}
    spec:
      podTemplateGenerationLabel: true
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          matchLabelKeys: [stormray.dev/pod-template-generation]
      roles:
        - name: prefill
          replicas: 4
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 1}
        - name: decode
          replicas: 2
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 2}
