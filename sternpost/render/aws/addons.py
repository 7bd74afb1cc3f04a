"""Presets for the AWS cloud controller and the EBS CSI driver."""

import re
from typing import Any

from sternpost.config.aws import Aws
from sternpost.config.kubernetes import Addon
from sternpost.protocol.kubernetes import CLOUD_CONTROLLER, EBS_DRIVER, HOST_LABEL, ZONE_LABEL, spread_over
from sternpost.render.merging import deep_merge

# The controller's minor version follows Kubernetes's. Its chart's default lags behind.
_CONTROLLER_IMAGES = {
    31: "v1.31.9",
    32: "v1.32.8",
    33: "v1.33.4",
    34: "v1.34.3",
    35: "v1.35.2",
    36: "v1.36.1",
    37: "v1.37.1",
}
# The driver does not start with an extra tag of these, and it would split a key at its "=".
_NOT_A_VOLUME_TAG = re.compile(r"kubernetes\.io|ebs\.csi\.aws\.com/|CSIVolume(Snapshot)?Name$|.*=")


def presets(
    aws: Aws, cluster: str, region: str, kubernetes_version: str, control_planes: int = 3
) -> dict[str, Addon]:
    """In the order of installation: nodes stay tainted until the cloud controller runs."""
    addons = {}
    if aws.cloud_controller.enabled:
        addons[CLOUD_CONTROLLER] = Addon(
            chart="aws-cloud-controller-manager",
            repository=aws.cloud_controller.repository or "https://kubernetes.github.io/cloud-provider-aws",
            version="0.0.11",
            values=deep_merge(_controller_values(cluster, kubernetes_version), aws.cloud_controller.values),
        )
    if aws.ebs_csi_driver.enabled:
        addons[EBS_DRIVER] = Addon(
            chart="aws-ebs-csi-driver",
            repository=aws.ebs_csi_driver.repository
            or "https://kubernetes-sigs.github.io/aws-ebs-csi-driver",
            version="2.64.0",
            values=deep_merge(
                _driver_values(cluster, region, aws, control_planes), aws.ebs_csi_driver.values
            ),
        )
    return addons


def _controller_values(cluster: str, kubernetes_version: str) -> dict[str, Any]:
    minor = int(kubernetes_version.split(".")[1])
    nearest = min(_CONTROLLER_IMAGES, key=lambda known: abs(known - minor))
    return {
        "image": {"tag": _CONTROLLER_IMAGES[nearest]},
        "args": [
            "--v=2",
            "--cloud-provider=aws",
            f"--cluster-name={cluster}",
            "--configure-cloud-routes=false",
        ],
        # It runs before there is a pod network, on nodes that are not ready.
        "hostNetworking": True,
        "tolerations": [{"operator": "Exists"}],
    }


def _driver_values(cluster: str, region: str, aws: Aws, control_planes: int) -> dict[str, Any]:
    # Only the cloud controller gives nodes their zone.
    tags, keys = aws.tags, [HOST_LABEL, ZONE_LABEL] if aws.cloud_controller.enabled else [HOST_LABEL]
    return {
        "controller": {
            "region": region,
            "k8sTagClusterId": cluster,
            "extraVolumeTags": {key: tags[key] for key in sorted(tags) if not _NOT_A_VOLUME_TAG.match(key)},
            # Only the control planes' roles may touch volumes.
            "nodeSelector": {"node-role.kubernetes.io/control-plane": ""},
            "tolerations": [{"key": "node-role.kubernetes.io/control-plane", "operator": "Exists"}],
            # On one control plane a second pod adds nothing, and a budget would block its drain for ever.
            "replicaCount": min(2, control_planes),
            "podDisruptionBudget": {
                "enabled": control_planes > 1,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
            },
            "topologySpreadConstraints": [spread_over(key) for key in keys],
        },
        # Workers keep their metadata service from pods that have a network of their own.
        "node": {"hostNetwork": True, "enableWindows": False},
        "storageClasses": [
            {
                "name": "gp3",
                "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
                "allowVolumeExpansion": True,
                "parameters": {"type": "gp3", "encrypted": "true"},
            }
        ],
    }
