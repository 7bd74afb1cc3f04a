"""The machine image: looked up once, then kept until the user changes `aws.image`."""

import pulumi
import pulumi_aws as aws

from sternpost.config.aws import Image

from .lookups import explained

_PUBLISHED = {  # os -> owner, name
    "debian-13": ("136693071363", "debian-13-{architecture}-*"),
    "ubuntu-24.04": ("099720109477", "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-{architecture}-server-*"),
    "flatcar": ("075585003325", "Flatcar-stable-*-hvm"),
}


def choose_image(
    wanted: Image, deployed: dict[str, str] | None, parent: pulumi.Resource
) -> pulumi.Output[dict[str, str]]:
    """Its os, architecture, id and rootDevice. Given back as `deployed`, it needs no lookup."""
    kind = {"os": wanted.os, "architecture": wanted.architecture}
    image_id = wanted.id
    if deployed and kind.items() <= deployed.items() and image_id in (None, deployed["id"]):
        if "rootDevice" in deployed:
            return pulumi.Output.from_input(deployed)
        image_id = deployed["id"]
    filters = {"architecture": {"amd64": "x86_64", "arm64": "arm64"}[wanted.architecture]}
    if image_id:
        filters["image-id"] = image_id
        search: dict[str, object] = {"include_deprecated": True}
    else:
        owner, pattern = _PUBLISHED[wanted.os]
        filters["name"] = pattern.format(architecture=wanted.architecture)
        search = {"owners": [owner], "most_recent": True}
    with explained(f"no image for {wanted.architecture} is found in this region; check aws.image"):
        found = aws.ec2.get_ami(
            filters=[{"name": name, "values": [value]} for name, value in filters.items()],
            **search,
            opts=pulumi.InvokeOptions(parent=parent),
        )
    return pulumi.Output.from_input({**kind, "id": found.id, "rootDevice": found.root_device_name})
