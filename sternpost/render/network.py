"""The pod network, as an add-on like any other."""

from collections.abc import Iterable

from ..config.hosts import Mirrors
from ..config.kubernetes import Addon, Kubernetes
from ..protocol.spec import Json


def interface_pattern(addresses: Iterable[str]) -> str:
    """For the interface with a node's address. By /24, so that a new node seldom restarts flannel."""
    ranges = sorted({address.rpartition(".")[0].replace(".", r"\.") for address in addresses})
    return rf"^({'|'.join(ranges)})\.[0-9]+$"


def pod_network(settings: Kubernetes, mirrors: Mirrors | None = None) -> Addon | None:
    if isinstance(settings.network, Addon):
        return settings.network
    if settings.network == "none":
        return None
    values: Json = {"podCidr": settings.pod_subnet}
    nodes = (settings.control_planes | settings.workers).values()
    if addresses := [node.address for node in nodes if node.address]:  # or it takes the default route's
        # A list replaces the chart's, which holds the first two.
        arguments = ["--ip-masq", "--kube-subnet-mgr", f"--iface-regex={interface_pattern(addresses)}"]
        values["flannel"] = {"args": arguments}
    repository = (mirrors or Mirrors()).flannel
    return Addon(
        chart="flannel", repository=repository, version="v0.28.9", namespace="kube-flannel", values=values
    )
