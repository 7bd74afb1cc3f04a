"""Taking a whole machine down, for a reboot or a replacement: the checks cover every role that it has."""

import contextlib
from collections.abc import Callable

from ..protocol import paths
from ..protocol.errors import StepError
from ..protocol.progress import say, wait_for
from ..protocol.spec import Spec
from . import lock, state
from .etcd import disk, health
from .etcd.client import Etcd
from .kube import api, local_node, node_objects, rolling, static_pods, virtual_ip
from .system import host_lock, read_file

_REPLACEMENT_SECONDS = 1800


def member() -> Spec | None:
    return state.staged("etcd") if state.has_role("etcd") and not disk.REMOVED.exists() else None


def kubernetes_node() -> Spec | None:
    return (
        state.staged("kubernetes") if local_node.JOINED.exists() and not local_node.RETIRED.exists() else None
    )


def control_plane() -> Spec | None:
    spec = kubernetes_node()
    return spec if spec and api.settings(spec).control_plane else None


def name() -> str:
    return (member() or state.staged("kubernetes")).name


def etcd() -> Etcd:
    return health.cluster(spec) if (spec := member()) else api.cluster_etcd()


def gate() -> None:
    if spec := member():
        health.gate(spec)
    if spec := control_plane():
        rolling.gate(local_node.name(spec))


def prepare_to_stop(held: lock.Held) -> None:
    """Moves the pods, the API server's clients and the leadership elsewhere. Then the machine may stop."""

    def check() -> None:
        gate()
        held.require()

    check()
    if spec := control_plane():
        node_objects.drain(local_node.name(spec), api.settings(spec).drain_seconds, recheck=check)
        virtual_ip.hand_over(spec)
        static_pods.stop_gracefully()
        if spec := member():  # the API server may have taken minutes to stop
            health.gate(spec)
    if (spec := member()) and spec.etcd:
        health.move_leadership_from(spec.address, spec.etcd.members.values())
    held.require()


def call_off(purpose: str) -> None:
    """Undoes `prepare_to_stop` for a machine that does not stop after all."""
    static_pods.resume()
    virtual_ip.take_part_again()
    if spec := control_plane():
        with contextlib.suppress(StepError):  # the reason for calling off is the news
            node_objects.uncordon(local_node.name(spec))
    lock.release(etcd(), name(), purpose)


def return_to_service() -> None:
    """Returns once every role is healthy."""
    static_pods.resume()
    virtual_ip.take_part_again()
    if spec := member():
        wait_for(f"{spec.name} to serve", lambda: health.serving(spec.address), 300)
    if control_plane():
        running = state.running("kubernetes")
        static_pods.wait_until_serving(running)
        local_node.wait_until_healthy(running)
        node_objects.uncordon(local_node.name(running))


def _is_current(revision: str) -> bool:
    return (read_file(paths.MACHINE_REVISION) or "").strip() == revision


def is_replaced(revision: str) -> bool:
    """Whether this is the wanted machine, and serves. If so, frees the lock that its predecessor took."""
    with host_lock("kubernetes"):  # its join may still be running
        if not (_is_current(revision) and (member() or control_plane())):
            return False
        return_to_service()
    if lock.is_queued(etcd(), name(), "replacement"):
        lock.release(etcd(), name(), "replacement")
    return True


def replace_machine(revision: str, terminate: Callable[[], None]) -> bool:
    """Ends this instance if it is outdated. Says whether there is a machine to wait for."""
    if _is_current(revision):
        return not is_replaced(revision)
    held = lock.take(etcd(), name(), "replacement", wait=600, lease=etcd().grant(_REPLACEMENT_SECONDS))
    try:
        prepare_to_stop(held)
        say(f"replacing the instance of {name()}")
        terminate()
    except Exception:
        call_off("replacement")
        raise
    return True
