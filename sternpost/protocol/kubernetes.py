"""Names in Kubernetes and kubeadm that both sides use."""

KUBEADM_API = "kubeadm.k8s.io/v1beta4"
CONTROL_PLANE_ROLE = "node-role.kubernetes.io/control-plane"
NAME_LABEL = "sternpost.io/name"  # also marks the nodes that sternpost added
POOL_LABEL = "sternpost.io/pool"
REVISION_LABEL = "sternpost.io/revision"
