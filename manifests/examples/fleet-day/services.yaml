apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {name: embed}
spec:
  replicas: 24
  selector: {matchLabels: {app: embed}}
  template:
    metadata: {labels: {app: embed}}
    spec:
      topologyPolicy: {scope: RoleSet, key: example.com/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: 1
          template:
            spec:
              containers:
                - {name: engine, image: "engine:1", resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {name: rerank}
spec:
  replicas: 16
  selector: {matchLabels: {app: rerank}}
  template:
    metadata: {labels: {app: rerank}}
    spec:
      topologyPolicy: {scope: RoleSet, key: example.com/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: 2
          template:
            spec:
              containers:
                - {name: engine, image: "engine:1", resources: {limits: {nvidia.com/gpu: 1}}}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {name: chat-8b}
spec:
  replicas: 14
  selector: {matchLabels: {app: chat-8b}}
  template:
    metadata: {labels: {app: chat-8b}}
    spec:
      topologyPolicy: {scope: RoleSet, key: example.com/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: 2
          template:
            spec:
              containers:
                - {name: engine, image: "engine:1", resources: {limits: {nvidia.com/gpu: 2}}}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {name: code-32b}
spec:
  replicas: 8
  selector: {matchLabels: {app: code-32b}}
  template:
    metadata: {labels: {app: code-32b}}
    spec:
      topologyPolicy: {scope: RoleSet, key: example.com/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: 3
          template:
            spec:
              containers:
                - {name: engine, image: "engine:1", resources: {limits: {nvidia.com/gpu: 2}}}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {name: chat-70b}
spec:
  replicas: 7
  selector: {matchLabels: {app: chat-70b}}
  template:
    metadata: {labels: {app: chat-70b}}
    spec:
      topologyPolicy: {scope: RoleSet, key: example.com/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: 2
          template:
            spec:
              containers:
                - {name: engine, image: "engine:1", resources: {limits: {nvidia.com/gpu: 4}}}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {name: vision-90b}
spec:
  replicas: 3
  selector: {matchLabels: {app: vision-90b}}
  template:
    metadata: {labels: {app: vision-90b}}
    spec:
      topologyPolicy: {scope: RoleSet, key: example.com/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: 2
          template:
            spec:
              containers:
                - {name: engine, image: "engine:1", resources: {limits: {nvidia.com/gpu: 8}}}
---
apiVersion: orchestration.aibrix.ai/v1alpha1
kind: StormService
metadata: {name: reason-671b}
spec:
  replicas: 3
  selector: {matchLabels: {app: reason-671b}}
  template:
    metadata: {labels: {app: reason-671b}}
    spec:
      topologyPolicy: {scope: RoleSet, key: example.com/rack, mode: Required}
      whenUnplaceable: Hold
      roles:
        - name: engine
          replicas: 4
          template:
            spec:
              containers:
                - {name: engine, image: "engine:1", resources: {limits: {nvidia.com/gpu: 8}}}
