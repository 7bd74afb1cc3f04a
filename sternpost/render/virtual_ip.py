"""keepalived, with which the control planes hold the API's address among themselves."""

from ..protocol import paths
from ..protocol.kubernetes import BALANCER_CHECK
from ..protocol.spec import File
from . import units

PACKAGES = {"keepalived": "keepalived", "curl": "curl"}


def files(held: str, own_address: str, patience: int) -> dict[str, File]:
    """They name no other node, so scaling changes nothing. They do name the address, so two can overlap."""
    unit = paths.virtual_ip_unit(held)
    settings = paths.KUBE_CONFIG / f"{unit}.conf"
    values = {"held": held, "own": own_address, "unit": unit, "settings": settings, "patience": patience}
    # Two virtual addresses in one /24 differ in their last number. 0 is no valid id.
    more = {"router_id": int(held.rpartition(".")[2]) or 255, "check": BALANCER_CHECK}
    return {
        f"{paths.UNITS}/{unit}.service": File(units.template("virtual-ip.service", **values), restarts=unit),
        str(settings): File(units.template("keepalived.conf", **values, **more), restarts=unit),
    }
