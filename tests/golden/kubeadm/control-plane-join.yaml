apiVersion: kubeadm.k8s.io/v1beta4
controlPlane:
  localAPIEndpoint:
    advertiseAddress: 192.0.2.21
    bindPort: 6443
discovery:
  bootstrapToken:
    apiServerEndpoint: 192.0.2.10:6443
    caCertHashes:
    - sha256:0000000000000000000000000000000000000000000000000000000000000000
    token: abcdef.0123456789abcdef
kind: JoinConfiguration
nodeRegistration:
  criSocket: unix:///run/containerd/containerd.sock
  name: cp-a
  taints: []
patches:
  directory: /etc/sternpost/kubernetes/patches
timeouts:
  controlPlaneComponentHealthCheck: 4m
  discovery: 1m
  kubeletHealthCheck: 4m
  kubernetesAPICall: 1m
  tlsBootstrap: 2m
