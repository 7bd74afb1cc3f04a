"""The agent's entry point: `agent STEP`, with a JSON object on stdin and a JSON result on stdout."""

import contextlib
import json
import secrets
import signal
import sys
from collections.abc import Callable, Iterator
from functools import partial

from ..protocol import paths
from ..protocol.codec import decode, encode
from ..protocol.errors import StepError
from ..protocol.progress import say
from ..protocol.spec import NOT_HERE, Json, Role, Spec, Store
from . import claims, disruption, environment, lock, reset, state, status, steps, upkeep
from .etcd import backups, catalog, health, member, membership, offers, peers, seeding
from .etcd import steps as etcd
from .etcd import upkeep as etcd_upkeep
from .kube import addons, admin, api, control_plane, node, nodes, rolling, static_pods, worker
from .system import alone

Step = Callable[[Json], object]


def _nonce() -> str:
    """An input of later steps. A failed update keeps its old inputs, so a revert would else run nothing."""
    return secrets.token_hex(8)


def _stage(given: Json) -> str:
    steps.stage(decode(Spec, given))
    return _nonce()


def _install_secrets(role: Role, given: Json) -> str:
    steps.install_secrets(state.staged(role), given["secrets"])
    return _nonce()


def _boot(_: Json) -> None:
    from .aws.boot import boot

    boot()


def _grow_volume(given: Json) -> None:
    from .aws.volume import grow_filesystem

    grow_filesystem(given["sizeGib"])


def _roll_pool(given: Json) -> None:
    from .kube import pools

    pools.roll(decode(pools.Pool, given["pool"]), given["batchSize"])


def _settle(given: Json) -> None:
    admin.settle(given["kubeProxy"], given["encryptionKey"])
    addons.prune(given["addons"])
    if api.settings(state.staged("kubernetes")).aws:
        from .kube import pools

        pools.drain_departed(given["pools"])


def _resume_node(_: Json) -> None:
    """After a restore: kubelet may remember objects that no longer exist."""
    spec = state.running("kubernetes")
    node.restart(spec, {"kubelet"})
    if api.settings(spec).control_plane:
        static_pods.wait_until_serving(spec)
        control_plane.move_in(spec)
        control_plane.taint()


def _pause(given: Json) -> None:
    claims.require(_claim(given))
    static_pods.stop_gracefully()


def _resume(given: Json) -> None:
    claims.require_holder(_claim(given))
    static_pods.resume(_claim(given))


def _check_restore(given: Json) -> None:
    claims.require(_claim(given))
    if disruption.control_plane():
        static_pods.require_stopped()


def _restore(given: Json) -> None:
    with claims.ordering(_claim(given)):
        etcd.restore(
            given["source"],
            given["without"],
            freshest=given["freshest"],
            ordered_at=given["orderedAt"],
            claim=given["claim"],
        )


def _claim(given: Json) -> str:
    """Only the steps of a restore have one."""
    return str(given.get("claim", ""))


def _member() -> Spec:
    return state.staged("etcd")


# Steps that change this host, and so run one at a time for each role.
ETCD: dict[str, Step] = {
    "etcd-stage": _stage,
    "etcd-certificates": partial(_install_secrets, "etcd"),
    "etcd-start": lambda _: etcd.start(),
    "etcd-found": lambda given: etcd.found(given["source"], decode(Store, given["store"])),
    "etcd-grow": lambda given: membership.grow(_member(), given["offline"]),
    "etcd-apply": lambda _: etcd.apply(),
    "etcd-shrink": lambda _: membership.shrink(_member()),
    "etcd-restore": _restore,
}
KUBERNETES: dict[str, Step] = {
    "node-stage": _stage,
    "certificate-copy": partial(_install_secrets, "kubernetes"),
    "kubeadm-init": lambda _: control_plane.ensure(may_init=True),
    "control-plane-join": lambda _: control_plane.ensure(may_init=False),
    "control-plane-apply": lambda _: rolling.apply(),
    "control-plane-pause": _pause,
    "control-plane-resume": _resume,
    "node-resume": _resume_node,
    "taint": lambda _: control_plane.taint(),
    "worker-join": lambda given: worker.join(given["token"]),
    "worker-plan": lambda _: worker.plan(),
    "worker-apply": lambda _: worker.apply(),
}
# Steps for the whole cluster, which need a control plane that serves.
ADMIN: dict[str, Step] = {
    "admit": lambda given: nodes.admit(given["node"]),
    "begin-worker": lambda given: admin.begin_worker(given["node"], given["drain"]),
    "end-worker": lambda given: admin.end_worker(given["node"], given["labels"], given["taints"]),
    "remove-nodes": lambda given: admin.remove_departed(given["wanted"]),
    "install-addon": lambda given: addons.install(given["name"], decode(addons.Addon, given["addon"])),
    "roll-pool": _roll_pool,
    "settle": _settle,
}
OTHERS: dict[str, Step] = {
    "set-proxy": lambda given: steps.set_proxy(given["role"], given["text"]),
    "backup": lambda given: backups.take(_member(), given["reason"]).name,
    "backup-list": lambda _: list(map(backups.summary, catalog.own(_member()))),
    "backup-test": lambda given: backups.test(_member(), given["name"]),
    "backup-new-store": lambda _: backups.start_new_store(_member()),
    "restore-claim": lambda given: claims.take(given["claim"], given["operator"]),
    "restore-renew": lambda given: claims.renew(given["claim"]),
    "restore-check": _check_restore,
    "restore-call-off": lambda given: claims.call_off(given["claim"], given["operator"]),
    "restore-release": lambda given: claims.release(given["claim"]),
    "replace-machine": lambda given: disruption.replace_machine(given["revision"]),
    "replacement-arrived": lambda given: disruption.has_arrived(given["revision"]),
    "grow-volume": _grow_volume,
    "etcd-offer": offers.offer_or_error,
    "etcd-keep-start": seeding.keep_start,
    "status": lambda _: status.report(),
    "unlock": lambda _: disruption.etcd().delete_all(lock.PREFIX),
    "reset": lambda given: reset.reset(given["owner"], given["role"]),
    # These are started by systemd.
    "boot": _boot,
    "member": lambda _: member.serve(),
    "backup-timer": lambda _: etcd_upkeep.back_up(),
    "upkeep": lambda _: upkeep.run_round(),
}


def _can_act_for_cluster(step: str) -> bool:
    try:
        if step in ADMIN:
            spec = disruption.control_plane()
            return bool(spec and api.require_ready(f"{spec.address}:{paths.API_PORT}"))
        if step in ("backup", "etcd-grow", "etcd-shrink"):
            health.serving(_member().address)
    except StepError as error:
        answer = None if step in ADMIN else peers.ask_one(_member().address)
        say(answer.waiting if answer and answer.waiting else str(error))
        return False
    return True


@contextlib.contextmanager
def _turn(role: Role, given: Json) -> Iterator[None]:
    """During a restore only its own steps change this host: another could start an API server."""
    claims.wait_out_others(_claim(given))
    with alone(role):
        claims.refuse_others(_claim(given))
        if "expect" in given:
            steps.require_staged(role, given["expect"])
        yield


def main() -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    environment.prepare()
    step = sys.argv[1]
    given = json.loads(sys.stdin.buffer.read() or "{}")
    role: Role | None = "etcd" if step in ETCD else "kubernetes" if step in KUBERNETES else None
    try:
        if not _can_act_for_cluster(step):
            return NOT_HERE
        with _turn(role, given) if role else contextlib.nullcontext():
            result = (ETCD | KUBERNETES | ADMIN | OTHERS)[step](given)
    except (StepError, OSError) as error:
        say(f"{step} failed: {error}")
        return 1
    if result is not None:
        print(encode(result))
    return 0
