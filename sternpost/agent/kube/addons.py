"""Installs pinned Helm charts and manifests, and takes away those that the stack file no longer has."""

import json
import tempfile
from pathlib import Path

from ...protocol.codec import digest
from ...protocol.errors import StepError
from ...protocol.messages import Addon
from ...protocol.progress import say, wait_for
from ...protocol.spec import Json
from ..downloads import download
from ..environment import proxied
from ..system import run
from . import api

_LEDGER = "addons"
_SECONDS = 600
# Deleting these would delete other people's data with them.
_NEVER_DELETED = ("Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim")


def _helm(*arguments: str | Path, stdin: str | None = None) -> str:
    return run(
        "helm", *arguments, f"--kubeconfig={api.ADMIN}", stdin=stdin, timeout=api.patiently(2 * _SECONDS + 60)
    )


def _deadline() -> str:
    return f"--timeout={api.patiently(_SECONDS)}s"


def install(name: str, addon: Addon) -> None:
    before = json.loads(wait_for("the API server", lambda: api.notes(_LEDGER).get(name, "{}"), 120))
    if before.get("digest") == digest(addon):
        return
    say(f"installing the add-on {name}")
    if before and (before["is_chart"], before["namespace"]) != (bool(addon.chart), addon.namespace):
        _uninstall(name, before)
        before = {}
    entry: Json = {
        "is_chart": bool(addon.chart),
        "namespace": addon.namespace,
        "objects": before.get("objects", []),
    }
    api.note(_LEDGER, {name: json.dumps(entry)})  # so that even a failed attempt can be taken away
    with tempfile.TemporaryDirectory() as folder:
        if addon.chart:
            _install_chart(name, addon, Path(folder))
        else:
            entry["objects"] = _apply_manifests(addon, Path(folder))
            _delete([one for one in before.get("objects", []) if one not in entry["objects"]])
            api.note(_LEDGER, {name: json.dumps(entry)})
            _wait_for_workloads(entry["objects"])
    api.note(_LEDGER, {name: json.dumps(entry | {"digest": digest(addon)})})


def _install_chart(name: str, addon: Addon, folder: Path) -> None:
    source = [f"--repo={addon.repository}"] if addon.repository else []
    with proxied("kubernetes"):
        _helm("pull", *source, f"--version={addon.version}", f"--destination={folder}", addon.chart or "")
    place = f"--namespace={addon.namespace}"
    # A killed helm leaves its release pending, and then refuses to touch it.
    pending = f"owner=helm,name={name},status in (pending-install,pending-upgrade,pending-rollback)"
    api.kubectl("delete", "secrets", place, f"--selector={pending}")
    options = ["--install", "--create-namespace", "--wait", _deadline(), "--values=-"]
    if not _helm("version", "--short").startswith("v3."):
        # As for manifests: or a field that someone once set by hand would fail every later upgrade.
        options += ["--server-side=true", "--force-conflicts"]
    _helm("upgrade", name, next(folder.glob("*.tgz")), place, *options, stdin=json.dumps(addon.values))


def _apply_manifests(addon: Addon, folder: Path) -> list[Json]:
    text = addon.manifest or ""
    if addon.url:
        with proxied("kubernetes"):
            if (found := download(addon.url, folder / "manifest")) != addon.sha256:
                raise StepError(f"{addon.url} has SHA-256 {found}, but the stack file says {addon.sha256}")
        text = (folder / "manifest").read_text()
    api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": addon.namespace}})
    # `--namespace` would refuse objects that name another one; a context's is only their default.
    user = folder / "kubeconfig"
    user.write_text(api.ADMIN.read_text())
    api.kubectl("config", "set-context", "--current", f"--namespace={addon.namespace}", user=user)
    flags = [
        "--server-side",
        "--force-conflicts",
        "--field-manager=sternpost",
        f"--request-timeout={api.patiently(32)}s",
        "--output=json",
        "--filename=-",
    ]
    # A second try finds the kinds that the same file defines.
    shown = json.loads(
        wait_for(
            "the manifests", lambda: api.kubectl("apply", *flags, stdin=text, user=user, timeout=300), 20, 2
        )
    )
    return [
        {
            "apiVersion": one["apiVersion"],
            "kind": one["kind"],
            "metadata": {
                key: one["metadata"][key] for key in ("name", "namespace") if key in one["metadata"]
            },
        }
        for one in (shown["items"] if shown["kind"] == "List" else [shown])
    ]


def _wait_for_workloads(objects: list[Json]) -> None:
    for one in objects:
        if one["kind"] in ("Deployment", "DaemonSet", "StatefulSet"):
            target = [
                f"{one['kind']}/{one['metadata']['name']}",
                f"--namespace={one['metadata']['namespace']}",
            ]
            api.kubectl("rollout", "status", *target, _deadline(), timeout=_SECONDS + 30)


def _delete(objects: list[Json]) -> None:
    if items := [one for one in objects if one["kind"] not in _NEVER_DELETED]:
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        api.kubectl("delete", "--ignore-not-found", "--filename=-", stdin=document, timeout=_SECONDS)


def _uninstall(name: str, entry: Json) -> None:
    if entry["is_chart"]:
        _helm("uninstall", name, f"--namespace={entry['namespace']}", "--ignore-not-found")
    _delete(entry["objects"])


def prune(wanted: list[str]) -> None:
    for name, entry in api.notes(_LEDGER).items():
        if name not in wanted:
            say(f"removing the add-on {name}")
            _uninstall(name, json.loads(entry))
            api.note(_LEDGER, {name: None})
