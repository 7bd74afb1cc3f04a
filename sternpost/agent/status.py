"""What one host reports to `sternpost status`. All parts are asked at once, with a deadline."""

import json
import ssl
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..protocol import paths
from ..protocol.errors import StepError
from ..protocol.kubernetes import NAME_LABEL
from ..protocol.spec import Json, Role, Spec
from . import disruption, downloads, lock, state, upkeep
from .etcd import backups, catalog, disk, membership, peers
from .etcd.choosing import restore_command
from .etcd.client import Etcd
from .kube import api, certificates, static_pods
from .system import run

_SECONDS = 8


def _role(role: Role) -> Json:
    staged, running = state.staged(role), state.running(role)
    broken = [
        str(paths.program_folder(one.name, one.version))
        for one in running.programs
        if not downloads.is_whole(one)
    ]
    missing = [place.path for place in running.secrets.values() if not Path(place.path).exists()]
    return {"name": staged.name, "drifted": state.drifted(running) + broken + missing}


def _expiries(specs: list[Spec]) -> dict[str, float]:
    found = certificates.expiries() if disruption.control_plane() else {}
    for path in {
        place.path for spec in specs for place in spec.secrets.values() if place.path.endswith(".crt")
    }:
        end = run("openssl", "x509", "-noout", "-enddate", "-in", path).strip().removeprefix("notAfter=")
        found[path] = ssl.cert_time_to_seconds(end)
    return found


def _backups(spec: Spec) -> Json:
    assert spec.etcd
    present, floor, known = catalog.own(spec), catalog.floor(spec), disk.read(spec).known
    warning = ""
    if floor and floor.rank > (present[0].rank if present else []):
        warning = f"the backup store no longer lists {floor.name}; if it is gone, run `sternpost backup`"
    elif present and present[0].is_signed and present[0].lineage > known and known.epoch:
        warning = (
            f"the backup {present[0].name} is of a later rebuild than the data of {spec.name}; keep that "
            f"data with `{restore_command(spec.name)}`, or go back to the backup with `sternpost restore`"
        )
    return {
        "newest": backups.summary(present[0]) if present else None,
        "test": backups.last_test(),
        "interval": spec.etcd.backup_seconds,
        "warning": warning,
    }


def _cluster(etcd: Etcd) -> Json:
    history = [json.loads(text) for text in etcd.items(membership.HISTORY).values()]
    return {"lock": lock.queue(etcd), "recoveries": history}


def _nodes() -> list[Json]:
    has_network = api.settings(state.staged("kubernetes")).has_network
    return [
        {
            "node": one["metadata"]["name"],
            "name": one["metadata"]["labels"].get(NAME_LABEL, ""),
            "ready": api.is_node_healthy(one, has_network),
            "cordoned": one["spec"].get("unschedulable", False),
            "version": one["status"]["nodeInfo"]["kubeletVersion"].removeprefix("v"),
        }
        for one in api.nodes()
    ]


def _api_version(spec: Spec) -> str:
    endpoint = f"{spec.address}:{paths.API_PORT}"
    if static_pods.is_paused():
        raise StepError("a restore or reboot stopped it; if none is under way, raise its `generation`")
    api.require_ready(endpoint)
    return str(json.loads(api.ask_server(endpoint, "/version"))["gitVersion"].removeprefix("v"))


def report() -> Json:
    roles = [spec.role for spec in (disruption.member(), disruption.kubernetes_node()) if spec]
    parts: dict[str, Callable[[], object]] = {
        "roles": lambda: {role: _role(role) for role in roles},
        "expiries": partial(_expiries, [state.running(role) for role in roles]),
        "upkeep": upkeep.complaint,
    }
    if member := disruption.member():
        etcd = Etcd.at(member.address, timeout=2)
        parts |= {"etcd": etcd.status, "answer": partial(peers.ask_one, member.address)}
        parts |= {"backups": partial(_backups, member), "cluster": partial(_cluster, etcd)}
    if control_plane := disruption.control_plane():
        parts |= {"api": partial(_api_version, control_plane), "nodes": _nodes}
        parts.setdefault("cluster", partial(_cluster, api.cluster_etcd()))

    found: Json = {}
    errors = dict.fromkeys(parts, f"no answer in {_SECONDS} s")

    def gather(name: str) -> None:
        try:
            found[name] = parts[name]()
            del errors[name]
        except (StepError, OSError) as error:
            errors[name] = str(error)

    threads = [threading.Thread(target=gather, args=(name,), daemon=True) for name in parts]
    deadline = time.monotonic() + _SECONDS
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return {**found, "errors": dict(errors)}
