apiVersion: kubeadm.k8s.io/v1beta4
apply:
  certificateRenewal: false
  etcdUpgrade: false
  patches: &id001
    directory: /etc/sternpost/kubernetes/patches
kind: UpgradeConfiguration
node:
  certificateRenewal: false
  etcdUpgrade: false
  patches: *id001
timeouts:
  controlPlaneComponentHealthCheck: 4m
  kubeletHealthCheck: 4m
  kubernetesAPICall: 1m
  upgradeManifests: 5m
