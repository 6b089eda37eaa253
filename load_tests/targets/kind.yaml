# The cluster that `stormray-load kind create` makes.
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
networking:
  # Every node takes a /24, a simulated one too. This has 8,192 of them; kind's default has 256.
  podSubnet: 10.128.0.0/11
kubeadmConfigPatches:
  # extraArgs are maps because kind gives this node image kubeadm's v1beta3. In v1beta4 they are lists.
  - |
    kind: ClusterConfiguration
    apiServer:
      extraArgs:
        max-requests-inflight: "4000"
        max-mutating-requests-inflight: "2000"
    scheduler:
      extraArgs:
        kube-api-qps: "5000"
        kube-api-burst: "10000"
    controllerManager:
      extraArgs:
        kube-api-qps: "5000"
        kube-api-burst: "10000"
        concurrent-deployment-syncs: "50"
        concurrent-replicaset-syncs: "50"
        concurrent-gc-syncs: "50"
    etcd:
      local:
        extraArgs:
          quota-backend-bytes: "8589934592"
  - |
    kind: KubeletConfiguration
    maxPods: 250
nodes:
  - role: control-plane
    image: &image kindest/node:v1.34.3@sha256:08497ee19eace7b4b5348db5c6a1591d7752b164530a36f855cb0f2bdcbadd48
  - role: worker
    image: *image
    labels:
      topology.kubernetes.io/zone: kind-z1
      stormray.dev/rack: kind-r1
      stormray.dev/load-worker: "true"
  - role: worker
    image: *image
    labels:
      topology.kubernetes.io/zone: kind-z1
      stormray.dev/rack: kind-r2
      stormray.dev/load-worker: "true"
  - role: worker
    image: *image
    labels:
      topology.kubernetes.io/zone: kind-z2
      stormray.dev/rack: kind-r3
      stormray.dev/load-worker: "true"
  - role: worker
    image: *image
    labels:
      topology.kubernetes.io/zone: kind-z2
      stormray.dev/rack: kind-r4
      stormray.dev/load-worker: "true"
