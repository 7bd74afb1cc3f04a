encryptionsalt: v1:O28AtqNR33U=:v1:GXCVI2FRZ9dhBHFU:iQ/XNf5TWVztFOsrRqpMoHbKux72xg==
config:
  sternpost:ssh:
    user: admin
    privateKey:
      secure: v1:q3JZ9OsosOgCNcPW:l4OgzoP0ovyjmg5eUEoDY51cY8X2BYFMp9ylUjb+wYpt+zQRiGpBQhs7o3f3qjpi8+6Mz5UkehJiYX0LiILHy1h/1XrB2GdtXbcAxxdUb5Fe2Vu1K//h9Os08/N2iIGMBalBD+4be5LYziWELVIHpbExU+Ytz7xKb106BWprzvbZnLOrG918WzSDGxiJFg+fTaTCfUJg+g0GqdjAxQ4CztBK3vC24cgSlUuBCwMOgRteM/hJow5W8c90FjefEOMlKpdqGvqWh9dmKe5WQ8QaeD197a63+SBjwyE1lBVp3ixVo2w+We8LcTbvm5+jvuz0Gmdn/DTj/188b1nNNSdbWv7BjbxnzLqXX+ajbTvzOMYTNGaohWcVmef4/lg3NMznIjvohJTLAthl0sLYLK/kQ8Cs/+UKjHSKrM/vyXnRS7CRdRyGeWDN5lEzYIpCwSDO2iUjYyGk+YjcMo7cmGolcJhhG1V6A5UL2H7yyW6BZxBpUMRMwNLzT2w/Jiz7/f8dVBNGQoN8W8E0kYjPOg7iO+t2xw==
  sternpost:mirrors:
    github: http://10.77.0.1:8080/github
    kubernetes: http://10.77.0.1:8080/k8s
    helm: http://10.77.0.1:8080/helm
    registries:
      registry.k8s.io: http://10.77.0.1:8080
      lab.invalid: http://10.77.0.1:8080
  sternpost:etcd:
    version: 3.5.30
    members:
      etcd-a:
        host: 10.77.0.11
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHSCUKFlITV05fmT91PCXNU36S8P6Y2n9XadTu3nu8yg
      etcd-b:
        host: 10.77.0.12
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHX57xSVyCLZZyp7BQEcjb+iFr6mE+pRAKT7HXQwAUGC
      etcd-c:
        host: 10.77.0.13
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGL0R3lj7qgGM7F5rzkb+kTCfnAxFvPIEcJbGOCq94Xe
    backup:
      s3:
        bucket: lab-backups
        prefix: lab
        endpoint: http://10.77.0.1:5000
        accessKeyId:
          secure: v1:911HHtWN/oraL89N:CSjy39R+JmDx6CIOSQSuLZJ9xw5Ic9Qep7fvgz2s
        secretAccessKey:
          secure: v1:iARbZM2gnRNM9x+4:+E8CKmobgGuYFO0QMt8Dwml7diirZNlnNWS4PbKL1nM5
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
    endpoint: 10.77.0.10:6443
    shutdownDelaySeconds: 3
    controlPlanes:
      cp-a:
        host: 10.77.0.21
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA0Lp/xjdKID516G1C2iSWjoo1l2aSGyqO74Ldt+BY02
      cp-b:
        host: 10.77.0.22
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKyMFmWXhm4LtKB/r/jIwrvqiVCskKGpnXHVY46ZBfBr
      cp-c:
        host: 10.77.0.23
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIP0/tiDigfC0va4KfgYLYMZ4K6omId49+uJLW00GyFR4
    workers:
      w-1:
        host: 10.77.0.31
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEAq4tLmTaDTEUbnnPrpPiTe/gMQDemNafVMYk5F8ihp
      w-2:
        host: 10.77.0.32
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAILia7BBYRuNScGSOHXEyOLfZ0W7QCY/2UfnJ7RJNarTk
