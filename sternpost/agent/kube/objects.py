"""Objects of any kind, by the references that the add-ons' record holds."""

from functools import cache

from ...protocol.spec import Json
from . import api, reading

WORKLOADS = ("Deployment", "DaemonSet", "StatefulSet")
PASSING = ("Job", "Pod")  # these end, and are then deleted


def reference(found: Json, namespace: str = "") -> Json:
    metadata = {key: found["metadata"][key] for key in ("name", "namespace") if found["metadata"].get(key)}
    default = {"namespace": namespace} if namespace else {}
    return {"apiVersion": found["apiVersion"], "kind": found["kind"], "metadata": default | metadata}


def title(one: Json) -> str:
    return f"{one['kind']}/{one['metadata']['name']}"


def _root(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


@cache
def _kinds(api_version: str) -> dict[str, Json]:
    served = (reading.read(_root(api_version), api.ADMIN) or {}).get("resources", [])
    return {one["kind"]: one for one in served if "/" not in one["name"]}


def get(one: Json) -> Json | None:
    if not (kind := _kinds(one["apiVersion"]).get(one["kind"])):
        return None
    space = f"/namespaces/{one['metadata'].get('namespace')}" if kind["namespaced"] else ""
    return reading.read(
        f"{_root(one['apiVersion'])}{space}/{kind['name']}/{one['metadata']['name']}", api.ADMIN
    )


def listed(path: str) -> list[Json]:
    return list((reading.read(path, api.ADMIN) or {}).get("items") or [])
