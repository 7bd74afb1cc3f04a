"""The stack file before and after, and the nodes that it names."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..config.base import SECRET
from ..protocol.paths import API_PORT
from ..protocol.spec import Json
from .model import Role, SettingChange
from .preview import Preview, Step, as_object

_BLOCKS: dict[Role, str] = {
    "etcd": "etcd.members",
    "control plane": "kubernetes.controlPlanes",
    "worker": "kubernetes.workers",
    "pool": "kubernetes.workerPools",
}


def at(tree: Any, key: str) -> Any:
    for part in key.split("."):
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def read(tree: Any, key: str | Sequence[str]) -> Any:
    """As `at`, but all in a secret block is secret, not unset."""
    for part in key.split(".") if isinstance(key, str) else key:
        if tree != SECRET:
            tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def holds_secret(value: Any) -> bool:
    return SECRET in json.dumps(value, default=str)


def is_settings(step: Step) -> bool:
    return step.is_command and step.component == "Cluster" and step.short_name == "settings"


def _is_set(entry: object, flag: str) -> bool:
    return str(at(entry, flag)).strip().lower() == "true"  # a stack file may have it in quotes


@dataclass(frozen=True)
class Roster:
    config: Json

    def named(self, role: Role) -> list[str]:
        entries = at(self.config, _BLOCKS[role]) if role in _BLOCKS else None
        entries = entries if isinstance(entries, dict) else {}
        return sorted(name for name, entry in entries.items() if not _is_set(entry, "retired"))

    def online(self, role: Role) -> list[str]:
        return [name for name in self.named(role) if not _is_set(self.entry(role, name), "offline")]

    def endpoint(self) -> object:
        """Without one, the API is at the address of the only control plane."""
        addresses = [at(self.entry("control plane", name), "address") for name in self.named("control plane")]
        return at(self.config, "kubernetes.endpoint") or next(
            (f"{one}:{API_PORT}" for one in addresses if one), None
        )

    def entry(self, role: Role, name: str) -> Any:
        entries = at(self.config, _BLOCKS[role])
        return entries.get(name) if isinstance(entries, dict) else None


@dataclass(frozen=True)
class Edit:
    before: Roster
    after: Roster

    @classmethod
    def of(cls, preview: Preview) -> "Edit":
        for step in preview.changes():
            if is_settings(step):
                return cls(Roster(step.old_state.stdin or {}), Roster(step.new_state.stdin or {}))
        # Nothing was edited. Without --show-sames only the stack file as written tells of the nodes.
        normalized = next((step.new_state.stdin for step in preview.steps if is_settings(step)), None)
        written = {
            key.rpartition(":")[2]: SECRET if text == SECRET else as_object(text)
            for key, text in preview.config.items()
        }
        return cls(Roster(normalized or written), Roster(normalized or written))

    def changed(self, *keys: str) -> bool:
        return any(at(self.before.config, key) != at(self.after.config, key) for key in keys)

    def values(self, key: str) -> tuple[Any, Any]:
        return read(self.before.config, key), read(self.after.config, key)

    def differs(self, *keys: str) -> bool:
        """As `changed`, but a default that becomes part of a secret block counts too."""
        return any(before != after for before, after in map(self.values, keys))

    def hides(self, *keys: str) -> bool:
        """On either side, since a value that has just been made secret may be the one that was plain."""
        return holds_secret([self.values(key) for key in keys])

    def keeps(self, key: str) -> bool:
        """What is new has nothing to be compared with, and what is gone needs no protection."""
        return all(self.values(key))

    def changes(self) -> list[SettingChange]:
        """None for a cluster that is created or destroyed, where all would be listed."""
        before, after = self.before.config, self.after.config
        return list(_differences("", before, after)) if before and after else []


def _differences(key: str, before: Any, after: Any) -> Iterator[SettingChange]:
    if isinstance(before, dict) and isinstance(after, dict):
        for name in sorted(before | after):
            yield from _differences(f"{key}.{name}" if key else name, before.get(name), after.get(name))
    elif before != after:
        # A value that has just been made secret may be the very one that was plain.
        is_hidden = before is not None and holds_secret(after)
        yield SettingChange(key, SECRET if is_hidden else _given(before), _given(after))


def _given(value: Any) -> Any:
    """A whole entry, without the keys that it leaves empty."""
    if not isinstance(value, dict):
        return value
    return {key: _given(item) for key, item in value.items() if item not in (None, {}, [])}
