"""Asks every host how it is, and judges the answers."""

import queue
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from ..protocol import messages as m
from ..protocol import steps
from ..protocol.errors import StepError
from ..protocol.spec import Json
from .freshness import freshest_first
from .login import Login
from .stack import Deployment

# Only a host that lets us log in gets this long. One that is off or frozen fails sooner, at the dial.
_SECONDS = 30
_DAY = 86400
_EXPIRY_DAYS = 30
_LOCK_SECONDS = 3600
_CLOCK_SECONDS = 300  # by which a host's clock may be ahead of ours


def ask_hosts(hosts: Mapping[str, Login]) -> dict[str, Json]:
    """Each host's report, or {"unreachable": why}. Never takes much longer than the deadline."""
    from . import ssh  # paramiko is slow to import

    answers: queue.Queue[tuple[Login, Json]] = queue.Queue()
    # Behind a bastion, sshd drops connections when more than ten are logging in.
    turns = threading.Semaphore(8 if any(login.bastion for login in hosts.values()) else 64)

    def ask(login: Login) -> None:
        try:
            with turns:
                answers.put((login, ssh.call(login, steps.STATUS, m.Empty(), seconds=_SECONDS, dial=2)))
        except StepError as error:
            answers.put((login, {"unreachable": str(error)}))

    logins = list(dict.fromkeys(hosts.values()))
    found: dict[Login, Json] = {}
    deadline = time.monotonic() + _SECONDS
    for login in logins:
        threading.Thread(target=ask, args=(login,), daemon=True).start()
    while len(found) < len(logins):
        try:
            login, report = answers.get(timeout=max(0, deadline - time.monotonic()))
        except queue.Empty:
            break
        found[login] = report
    return {
        name: found.get(login, {"unreachable": f"no answer in {_SECONDS} s"}) for name, login in hosts.items()
    }


def _part(report: Json, name: str) -> Any:
    return report.get(name) or {}


def _why(report: Json, part: str) -> str:
    return (
        "its host does not answer" if "unreachable" in report else str(_part(report, "errors").get(part, ""))
    )


def _member(name: str, report: Json, newest_index: int) -> Json:
    etcd, answer = _part(report, "etcd"), _part(report, "answer")
    if not etcd.get("leader"):
        role = "no leader" if etcd else "down"
    else:
        role = (
            "learner"
            if etcd["is_learner"]
            else "leader"
            if etcd["leader"] == etcd["member_id"]
            else "follower"
        )
    return {
        "name": name,
        "role": role,
        "data": answer.get("state"),
        "epoch": answer.get("epoch"),
        "clusterId": etcd.get("cluster_id"),
        "version": etcd.get("version"),
        "revision": etcd.get("revision"),
        "lag": newest_index - etcd["index"] if etcd else None,
        "bytes": etcd.get("size"),
        "alarms": etcd.get("errors", []),
        "note": answer.get("waiting")
        or _why(report, "etcd")
        or ("" if answer else "its agent does not answer"),
        "hashes": answer.get("hashes") or "unknown",
        "holds": answer.get("holds") or "unknown",
        "store": _store(report),
    }


def _store(report: Json) -> Json:
    """With an error, what it holds is unknown."""
    if not (backups := _part(report, "backups")):
        return {"newest": None, "error": _why(report, "backups") or "the member sent no list of backups"}
    return {"newest": backups["newest"] and {"signed": False} | backups["newest"], "error": ""}


def summarise(deployment: Deployment, reports: Mapping[str, Json], now: float) -> Json:
    def first(part: str) -> Any:
        return next((report[part] for report in reports.values() if report.get(part)), None)

    index = max((_part(reports[name], "etcd").get("index", 0) for name in deployment.members), default=0)
    backups = [_part(reports[name], "backups") for name in deployment.members]
    commands = [
        one for name in deployment.members for one in _part(reports[name], "answer").get("commands", [])
    ]
    expiries = [
        {"host": name, "certificate": certificate, "at": at}
        for name, report in reports.items()
        for certificate, at in _part(report, "expiries").items()
    ]
    drifted = {
        name: sorted({path for role in _part(report, "roles").values() for path in role["drifted"]})
        for name, report in reports.items()
    }
    settings = deployment.settings
    summary = {
        "wanted": {key: (settings.get(key) or {}).get("version") for key in ("etcd", "kubernetes")},
        "members": [_member(name, reports[name], index) for name in deployment.members],
        "apiServers": {name: reports[name].get("api") for name in deployment.control_planes},
        "nodes": first("nodes") or [],
        "drifted": {name: files for name, files in drifted.items() if files},
        "backup": next(iter(freshest_first(one["newest"] for one in backups if one.get("newest"))), None),
        "backupTest": max(
            (one["test"] for one in backups if one.get("test")), key=lambda one: one["at"], default=None
        ),
        "nearestExpiry": min(expiries, key=lambda one: one["at"], default=None),
        "lock": (first("cluster") or {}).get("lock", []),
        "recoveries": (first("cluster") or {}).get("recoveries", []),
        "commands": list(dict.fromkeys(commands)),
    }
    problems = [*_etcd_problems(summary), *_kubernetes_problems(deployment, summary, reports)]
    if not first("cluster") and not problems:
        problems.append("no host could read the lock and the past recoveries from etcd")
    problems += [*_backup_problems(deployment, summary, reports, now), *_host_problems(summary, reports, now)]
    return summary | {"problems": list(dict.fromkeys(problems))}


def _etcd_problems(summary: Json) -> Iterator[str]:
    for member in summary["members"]:
        name = member["name"]
        if member["role"] not in ("leader", "follower") or member["note"]:
            state = "has no leader" if member["role"] == "no leader" else f"is {member['role']}"
            yield f"{name} {state}: {member['note']}".removesuffix(": ")
        elif summary["wanted"]["etcd"] not in (None, "[secret]", member["version"]):
            yield f"{name} runs etcd {member['version']}, not {summary['wanted']['etcd']}"
        yield from (f"etcd has an alarm: {alarm}" for alarm in member["alarms"] if "alarm" in alarm)
    if len({member["clusterId"] for member in summary["members"]} - {None}) > 1:
        yield "the members are not all in one cluster"
    if differing := [member["name"] for member in summary["members"] if member["hashes"] == "differ"]:
        yield f"the members' data differs, by the hashes that {', '.join(differing)} compared"
    if summary["commands"]:
        yield "etcd cannot recover by itself"


def _kubernetes_problems(deployment: Deployment, summary: Json, reports: Mapping[str, Json]) -> Iterator[str]:
    wanted = summary["wanted"]["kubernetes"]
    for name, version in summary["apiServers"].items():
        if not version:
            yield f"the API server on {name} does not serve: {_why(reports[name], 'api')}"
        elif wanted not in (None, "[secret]", version):
            yield f"the API server on {name} is {version}, not {wanted}"
    for node in summary["nodes"]:
        if not node["ready"]:
            yield f"the node {node['node']} is not Ready"
        elif node["name"] and wanted not in (None, "[secret]", node["version"]):
            yield f"the node {node['node']} runs kubelet {node['version']}, not {wanted}"
    present = {node["name"] for node in summary["nodes"]}
    if missing := sorted((deployment.control_planes | deployment.workers).keys() - present):
        yield f"no Node is known for {', '.join(missing)}"


def _backup_problems(
    deployment: Deployment, summary: Json, reports: Mapping[str, Json], now: float
) -> Iterator[str]:
    intervals = []
    for name in deployment.members:
        if backups := reports[name].get("backups"):
            intervals.append(backups["interval"])
            if backups.get("warning"):
                yield f"the backups of {name}: {backups['warning']}"
        elif "unreachable" not in reports[name]:
            yield f"the backups cannot be listed: {_why(reports[name], 'backups')}"
    newest, tested = summary["backup"], summary["backupTest"]
    if intervals and not newest:
        yield "there is no backup"
    elif intervals and now - newest["taken_at"] > 2 * max(intervals) + 60:
        yield f"the newest backup is {(now - newest['taken_at']) / 60:.0f} min old"
    if newest and (ahead := newest["taken_at"] - now) > _CLOCK_SECONDS:
        yield f"the newest backup is dated {ahead / 60:.0f} min in the future; check the clocks"
    if newest and not newest["signed"]:
        fix = "run `pulumi up`, then `sternpost backup`"
        yield f"the newest backup is unsigned, so only a person can restore it; {fix}"
    if tested and (ahead := tested["at"] - now) > _CLOCK_SECONDS:
        yield f"the last test of a backup is dated {ahead / 60:.0f} min in the future; check the clocks"
    if tested and tested["error"]:
        yield f"the backup {tested['name']} failed its test: {tested['error']}"
    elif tested and now - tested["at"] > 2 * _DAY:
        yield "no backup was tested in two days"


def _host_problems(summary: Json, reports: Mapping[str, Json], now: float) -> Iterator[str]:
    for name, report in reports.items():
        if "unreachable" in report:
            yield f"{name} cannot be reached: {report['unreachable']}"
        elif report.get("upkeep"):
            yield f"upkeep on {name} is held up: {report['upkeep']}"
        for part in ("roles", "expiries"):
            if why := _part(report, "errors").get(part):
                yield f"{name} could not check its {'files' if part == 'roles' else 'certificates'}: {why}"
    for name, files in summary["drifted"].items():
        yield f"{name} has drifted ({', '.join(files)}); raise its `generation` and run `pulumi up`"
    if (expiry := summary["nearestExpiry"]) and expiry["at"] - now < _EXPIRY_DAYS * _DAY:
        days = (expiry["at"] - now) / _DAY
        name = expiry["certificate"]
        yield f"{name} on {expiry['host']} expires in {days:.0f} days; {_renewal(name)}"
    for place in summary["lock"]:
        if now - place["since"] > _LOCK_SECONDS:
            yield f"{place['holder']} holds the lock ({place['purpose']}) too long; see `sternpost unlock`"


def _renewal(certificate: str) -> str:
    if certificate.endswith("ca.crt"):
        return "it is a CA, which nothing renews by itself"
    # kubeadm names its own certificates without a folder.
    return "run `pulumi up`" if "/" in certificate else "upkeep should have renewed it"
