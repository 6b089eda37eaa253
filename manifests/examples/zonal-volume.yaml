# Decode reads its weights from a claim that you have already bound. The whole group goes to the zone of
# that claim's volume.
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata:
  name: zonal-volume
spec:
  replicas: 1
  selector:
    matchLabels: {app: zonal-volume}
  template:
    metadata:
      labels: {app: zonal-volume}
    spec:
      topologyPolicy: {scope: RoleSet, key: topology.kubernetes.io/zone, mode: Required}
      roles:
        - name: prefill
          replicas: 2
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 2}
        - name: decode
          replicas: 1
          template:
            spec:
              containers:
                - name: engine
                  image: example.com/engine:1
                  resources:
                    limits: {nvidia.com/gpu: 8}
                  volumeMounts:
                    - {name: weights, mountPath: /weights, readOnly: true}
              volumes:
                - name: weights
                  persistentVolumeClaim: {claimName: weights}
