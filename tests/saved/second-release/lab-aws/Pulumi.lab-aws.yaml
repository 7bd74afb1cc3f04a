encryptionsalt: v1:IKK4kr6Gh0w=:v1:78nj3+WqjDXu2YbT:418diBjE5AOb05ddsjuZbIhQyqBdKg==
config:
  aws:region: eu-west-1
  sternpost:aws:
    vpcCidr: 10.77.0.0/16
    adminCidrs:
    - 203.0.113.1/32
    - 10.77.0.1/32
    etcdClientCidrs:
    - 10.77.0.1/32
    etcdVolume:
      sizeGib: 2
  sternpost:mirrors:
    github: http://10.77.0.1:8080/github
    kubernetes: http://10.77.0.1:8080/k8s
    helm: http://10.77.0.1:8080/helm
    registries:
      registry.k8s.io: http://10.77.0.1:8080
      lab.invalid: http://10.77.0.1:8080
  sternpost:etcd:
    version: 3.5.30
    quotaMib: 512
    members:
      etcd-a:
        zone: eu-west-1a
      etcd-b:
        zone: eu-west-1b
      etcd-c:
        zone: eu-west-1c
  sternpost:kubernetes:
    version: 1.34.3
    versions:
      containerd: 2.1.9
      runc: 1.3.6
      cniPlugins: 1.1.1
      helm: 4.2.0
    network:
      chart: lab-network
      repository: http://10.77.0.1:8080/charts
      version: 0.1.0
      values:
        podSubnet: 10.244.0.0/16
    kubelet:
      protectKernelDefaults: true
      imageGCHighThresholdPercent: 100
      evictionHard:
        nodefs.available: 0%
        nodefs.inodesFree: 0%
        imagefs.available: 0%
    kubeProxy:
      conntrack:
        maxPerCore: 0
    containerd: '[plugins."io.containerd.cri.v1.runtime"]

      restrict_oom_score_adj = true

      '
    controlPlanes:
      cp-a:
        zone: eu-west-1a
      cp-b:
        zone: eu-west-1b
      cp-c:
        zone: eu-west-1c
    workerPools:
      main:
        minSize: 2
        maxSize: 4
