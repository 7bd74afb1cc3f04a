encryptionsalt: v1:/NdM6VAFbt4=:v1:OOvtV9bnT/IQPVvQ:+amgwhpJjoRJfZ9BHJwRtNdoy+3KFQ==
config:
  sternpost:ssh:
    user: admin
    privateKey:
      secure: v1:OjsUn7SNu/nZEcqV:aAzr43SPDfz7Uth0bljI3hQWVU4XFzcACRY1AlPKvPIs0Q2nLRiuswzPWwOEq48P+nMTOReYUHPB/u1TIu7GNbhlhyinKFXcqJ7Fy7SqTr4oirgtAagogWW0FQMC/S00GoksmESSoXlCabJhuT4d0wnuUpgyDRflN32tHC/cBzN38+F81Kd0msBnXHpIBLWc1pdCz7fP+14fIXfiBttYZOScdcPkFcNwZPY4kMrj33DF7O/beucIqXKJ4Oej8abSJ1rc3vZtBz7M8c+UghdoqPX6dphszZ/OOhE6YsKhCt2F1pjcgybyHPJ6Wwcq9VPncdA9t9esvKezNVff2rOe8QeB9gvX+AhssVbjheml+wHgQMMFiWYW57nFCT+n4n9gZLKdO1XHySV5Znftz7MR6PLW/NVJDwRLSKJxdmsUZ9wthi0q0iMJIrg5+BuTyj+LNTbmhaxVvQSDghTPr4l3+/EjaiF3V7xLqWXep3rM0LI1tH+uIzJj9YaaS60Fp7wwHYTcUpDioO+l41EUMqNYWADu4w==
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
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIC8u2X5f8tmYNjjsuv20wKcei+fnG3Bjz4KKuHREqF3U
      etcd-b:
        host: 10.77.0.12
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKyZT4v2jSH1UlD9yx7ydn1JB17WEOo7iEIbqgQgYvBz
      etcd-c:
        host: 10.77.0.13
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBRWQ3pxDjy63uIHQiYcUnTc85YToee/qnUNr+7MxG9w
    backup:
      s3:
        bucket: lab-backups
        prefix: lab
        endpoint: http://10.77.0.1:5000
        accessKeyId:
          secure: v1:kSiGp1fUUmWiG7ok:HjqB2Gk2jDLA5zUluDQN15jN52F1/PJN4nnK86O+
        secretAccessKey:
          secure: v1:ZvgClmSBUDpb2Lv0:0Ko5gtFC6qX3QOpVCUe8YxBKNjdkWIQr2X/m/gVHulY5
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
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIKObFxQuDtlzCGGhs5zLs1kCVZFAUVYsQfbxhi5oQ3L9
      cp-b:
        host: 10.77.0.22
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIMbvvc6DnQsoQbvSDm3Jkae2HhtKLgCwqcNir2iaPIIN
      cp-c:
        host: 10.77.0.23
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEIAj1QvQxVliU5NkqqAAyoWkLA1Y6bjG+IgpaMH3tTA
    workers:
      w-1:
        host: 10.77.0.31
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIGs1LJ843LruThYLwofhDbatxNnWEs7Cq0VfriokQjS7
      w-2:
        host: 10.77.0.32
        hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIB0TyGIXq9qQUK5/1skn9i0jDTFl0PYhyrpY3+V3no6k
