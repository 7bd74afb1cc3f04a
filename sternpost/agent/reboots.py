"""Reboots that the OS asks for: one machine at a time, with the lock held until it is healthy again.

A worker cannot reach the lock, so it asks through its Node, and a control plane answers there.
"""

from ..protocol import paths
from ..protocol.errors import StepError
from ..protocol.kubernetes import NAME_LABEL
from ..protocol.progress import say
from ..protocol.spec import Spec
from . import disruption, lock, operating_system
from .kube import api, local_node, node_objects
from .system import boot_id, run, write_file

_REBOOTING = paths.STATE / "rebooting"
_ASKED, _GRANTED = "sternpost.io/reboot-asked", "sternpost.io/reboot-granted"


def finish_own() -> None:
    """On a host that can reach the lock. Also after an attempt that died, or a reinstall in the middle."""
    name = disruption.name()
    if _REBOOTING.exists() or lock.is_queued(disruption.etcd(), name, "reboot"):
        disruption.return_to_service()
        lock.release(disruption.etcd(), name, "reboot")
        _REBOOTING.unlink(missing_ok=True)


def begin_own() -> None:
    name = disruption.name()
    if operating_system.wants_reboot() and not _REBOOTING.exists():
        write_file(_REBOOTING, "")
        held = None
        try:
            held = lock.take(disruption.etcd(), name, "reboot", wait=5)
            disruption.prepare_to_stop(held)
        except StepError:
            if held:
                disruption.call_off("reboot")
            _REBOOTING.unlink()
            raise
        say("rebooting, as the OS asked")
        run("systemctl", "reboot")


def tend_as_worker(spec: Spec) -> None:
    if not (spec.reboots and operating_system.wants_reboot()):
        return
    node_name = local_node.name(spec)
    if not (own := api.get("node", node_name, user=api.KUBELET)):
        return
    annotations = own["metadata"].get("annotations", {})
    if annotations.get(_GRANTED) == boot_id():
        say("rebooting, as the OS asked")
        run("systemctl", "reboot")
    elif annotations.get(_ASKED) != boot_id():
        api.merge("node", node_name, {"metadata": {"annotations": {_ASKED: boot_id()}}}, user=api.KUBELET)


def tend_workers(spec: Spec) -> None:
    """On one control plane at a time. Any of them can carry on what another began."""
    etcd = api.cluster_etcd()
    is_asked = any(_ASKED in one["metadata"].get("annotations", {}) for one in api.nodes(NAME_LABEL))
    is_held = any(place.purpose == "worker-reboot" for place in lock.queue(etcd))
    if (is_asked or is_held) and not lock.queue(etcd, lock.REBOOT_TURN):
        with lock.held(etcd, spec.name, "reboots", wait=5, prefix=lock.REBOOT_TURN) as turn:
            _answer_workers(spec, turn)


def _answer_workers(spec: Spec, turn: lock.Held) -> None:
    kube, etcd = api.settings(spec), api.cluster_etcd()
    everyone = {one["metadata"]["name"]: one for one in api.nodes(NAME_LABEL)}
    holders = [place.holder for place in lock.queue(etcd) if place.purpose == "worker-reboot"]
    for node_name in holders:
        if node_name not in everyone:
            lock.release(etcd, node_name, "worker-reboot")
    # The one whose turn it already is comes first.
    for node_name, worker in sorted(everyone.items(), key=lambda item: item[0] not in holders):
        annotations = worker["metadata"].get("annotations", {})
        if _ASKED not in annotations:
            continue
        if annotations[_ASKED] != worker["status"]["nodeInfo"]["bootID"]:
            if api.is_node_healthy(worker, kube.has_network):
                node_objects.uncordon(node_name)
                lock.release(etcd, node_name, "worker-reboot")
                api.merge("node", node_name, {"metadata": {"annotations": {_ASKED: None, _GRANTED: None}}})
        elif annotations.get(_GRANTED) != annotations[_ASKED] and api.is_node_healthy(
            worker, kube.has_network
        ):
            _grant(node_name, annotations[_ASKED], kube.drain_seconds, turn)


def _grant(node_name: str, boot: str, drain_seconds: int, turn: lock.Held) -> None:
    etcd = api.cluster_etcd()
    held = lock.take(etcd, node_name, "worker-reboot", wait=0)
    try:
        node_objects.drain(node_name, drain_seconds, recheck=held.require)
    except Exception:
        # Once our turn is lost, the worker's place may be the one that another control plane took.
        turn.require()
        lock.release(etcd, node_name, "worker-reboot")
        raise
    api.merge("node", node_name, {"metadata": {"annotations": {_GRANTED: boot}}})
