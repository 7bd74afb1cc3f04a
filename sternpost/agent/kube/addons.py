"""Installs pinned Helm charts and manifests, and takes away those that the stack file no longer has."""

import json
import tempfile
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import yaml

from ...protocol.codec import digest
from ...protocol.errors import StepError
from ...protocol.kubernetes import POD_NETWORK
from ...protocol.messages import Addon
from ...protocol.progress import say, wait_for
from ...protocol.spec import Json
from ..downloads import download
from ..environment import proxied
from ..system import run
from . import api, charts, objects

_LEDGER, _ORDER = "addons", "addon-order"
_SECONDS = 600
# Deleting these would delete other people's data with them.
_NEVER_DELETED = ("Namespace", "CustomResourceDefinition", "PersistentVolume", "PersistentVolumeClaim")


def _helm(*arguments: str | Path, stdin: str | None = None) -> str:
    return run(
        "helm", *arguments, f"--kubeconfig={api.ADMIN}", stdin=stdin, timeout=api.patiently(2 * _SECONDS + 60)
    )


def _deadline() -> str:
    return f"--timeout={api.patiently(_SECONDS)}s"


def recorded() -> dict[str, Json]:
    return {name: json.loads(text) for name, text in api.notes(_LEDGER).items()}


def objects_of(entry: Json) -> list[Json]:
    """Helm deletes a chart's objects itself, so they are listed apart from those that we delete."""
    everything = [*entry["objects"], *entry.get("chart_objects", [])]
    return [one for one in everything if one["kind"] not in objects.PASSING]


def record_order(name: str, depends_on: list[str]) -> None:
    """For its removal, when the stack file no longer says."""
    if json.loads(wait_for("the API server", lambda: api.notes(_ORDER).get(name, "[]"), 120)) != depends_on:
        api.note(_ORDER, {name: json.dumps(depends_on) if depends_on else None})


def in_order(names: Collection[str]) -> list[str]:
    """Each after those that it depends on, and the pod network first."""
    order = {name: json.loads(text) for name, text in api.notes(_ORDER).items()}
    needs = {name: {POD_NETWORK, *order.get(name, [])} - {name} for name in sorted(names)}
    try:
        return [name for name in TopologicalSorter(needs).static_order() if name in names]
    except CycleError:  # from an edit that reversed the order, and was interrupted
        return sorted(names)


def install(name: str, addon: Addon, *, again: bool = False, waits: bool = True) -> None:
    before = json.loads(wait_for("the API server", lambda: api.notes(_LEDGER).get(name, "{}"), 120))
    if before.get("digest") == digest(addon) and not again:
        if addon.chart and "chart_objects" not in before:  # an earlier release installed it
            api.note(_LEDGER, {name: json.dumps(before | {"chart_objects": _chart_objects(name, addon)})})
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
    if again and before:  # a repair that fails can be repeated
        entry = dict(before)
    api.note(_LEDGER, {name: json.dumps(entry)})  # so that even a failed attempt can be taken away
    with tempfile.TemporaryDirectory() as folder:
        if addon.chart:
            _install_chart(name, addon, Path(folder), waits)
            entry["chart_objects"] = _chart_objects(name, addon)
        else:
            entry["objects"] = _apply_manifests(addon, Path(folder))
            _delete([one for one in before.get("objects", []) if one not in entry["objects"]])
            api.note(_LEDGER, {name: json.dumps(entry)})
            _wait_for_workloads(entry["objects"] if waits else [])
    api.note(_LEDGER, {name: json.dumps(entry | {"digest": digest(addon)})})


def _install_chart(name: str, addon: Addon, folder: Path, waits: bool) -> None:
    chart = charts.pull(addon, folder)
    place = f"--namespace={addon.namespace}"
    # A killed helm leaves its release pending, and then refuses to touch it.
    pending = f"owner=helm,name={name},status in (pending-install,pending-upgrade,pending-rollback)"
    api.kubectl("delete", "secrets", place, f"--selector={pending}")
    options = ["--install", "--create-namespace", _deadline(), "--values=-"]
    if waits:
        options.append("--wait")
    if not _helm("version", "--short").startswith("v3."):
        # As for manifests: or a field that someone once set by hand would fail every later upgrade.
        options += ["--server-side=true", "--force-conflicts"]
    _helm("upgrade", name, chart, place, *options, stdin=json.dumps(addon.values))


def _chart_objects(name: str, addon: Addon) -> list[Json]:
    documents = filter(None, yaml.safe_load_all(_rendered(name, addon)))
    found = [one for document in documents for one in document.get("items", [document])]
    return [objects.reference(one, addon.namespace) for one in found]


def _rendered(name: str, addon: Addon) -> str:
    return _helm("get", "manifest", name, f"--namespace={addon.namespace}")


def _manifests(addon: Addon, folder: Path) -> str:
    if not addon.url:
        return addon.manifest or ""
    with proxied("kubernetes"):
        if (found := download(addon.url, folder / "manifest", "kubernetes")) != addon.sha256:
            raise StepError(f"{addon.url} has SHA-256 {found}, but the stack file says {addon.sha256}")
    return (folder / "manifest").read_text()


def _apply(text: str, namespace: str, folder: Path, *more: str) -> list[Json]:
    # `--namespace` would refuse objects that name another one; a context's is only their default.
    user = folder / "kubeconfig"
    user.write_text(api.ADMIN.read_text())
    api.kubectl("config", "set-context", "--current", f"--namespace={namespace}", user=user)
    flags = ["--server-side", "--force-conflicts", "--field-manager=sternpost", "--output=json", *more]
    flags += [f"--request-timeout={api.patiently(32)}s", "--filename=-"]
    shown = json.loads(api.kubectl("apply", *flags, stdin=text, user=user, timeout=300))
    return list(shown["items"]) if shown["kind"] == "List" else [shown]


def _apply_manifests(addon: Addon, folder: Path) -> list[Json]:
    text = _manifests(addon, folder)
    api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": addon.namespace}})
    # A second try finds the kinds that the same file defines.
    applied = wait_for("the manifests", lambda: _apply(text, addon.namespace, folder), 20, 2)
    return [objects.reference(one) for one in applied]


def as_installed(name: str, addon: Addon) -> list[Json]:
    """Its objects as they would be after another installation. It changes nothing."""
    with tempfile.TemporaryDirectory() as folder:
        text = _rendered(name, addon) if addon.chart else _manifests(addon, Path(folder))
        return _apply(text, addon.namespace, Path(folder), "--dry-run=server")


def _wait_for_workloads(installed: list[Json]) -> None:
    for one in installed:
        if one["kind"] in objects.WORKLOADS:
            target = [
                f"{one['kind']}/{one['metadata']['name']}",
                f"--namespace={one['metadata']['namespace']}",
            ]
            api.kubectl("rollout", "status", *target, _deadline(), timeout=_SECONDS + 30)


def _delete(unwanted: list[Json]) -> None:
    if items := [one for one in unwanted if one["kind"] not in _NEVER_DELETED]:
        document = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        api.kubectl("delete", "--ignore-not-found", "--filename=-", stdin=document, timeout=_SECONDS)


def _uninstall(name: str, entry: Json) -> None:
    if entry["is_chart"]:
        _helm("uninstall", name, f"--namespace={entry['namespace']}", "--ignore-not-found")
    _delete(entry["objects"])


def prune(wanted: list[str]) -> None:
    entries = recorded()
    for name in reversed(in_order(entries.keys() - set(wanted))):
        say(f"removing the add-on {name}")
        _uninstall(name, entries[name])
        api.note(_LEDGER, {name: None})
        record_order(name, [])
