apiVersion: kubeadm.k8s.io/v1beta4
discovery:
  bootstrapToken:
    apiServerEndpoint: 192.0.2.10:6443
    caCertHashes:
    - sha256:0000000000000000000000000000000000000000000000000000000000000000
    token: abcdef.0123456789abcdef
kind: JoinConfiguration
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  name: w-1
  taints:
  - effect: NoSchedule
    key: dedicated
    value: batch
timeouts:
  controlPlaneComponentHealthCheck: 4m
  discovery: 1m
  kubeletHealthCheck: 4m
  kubernetesAPICall: 1m
  tlsBootstrap: 2m
