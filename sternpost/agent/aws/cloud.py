"""EC2's answers to the questions in agent/cloud.py."""

from collections.abc import Callable

from ..kube import spreading
from . import instance, pool_files, pools


def identity() -> instance.Identity:
    return instance.identity()


def names_of_nodes(cluster: str) -> dict[str, set[str]]:
    return instance.names_of_nodes(cluster)


def _spread_volume_controller() -> None:
    spreading.rebalance("ebs-csi-controller")


def control_plane_chores() -> list[Callable[[], None]]:
    return [pools.publish_token, pools.tend, _spread_volume_controller]


def pool_chores() -> list[Callable[[], None]]:
    return [pool_files.fetch_if_asked]


def drain_departed_pools(wanted: list[str]) -> None:
    pools.drain_departed(wanted)
