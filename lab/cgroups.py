"""Each host's control groups, which are children of those that the lab was started in."""

import contextlib
import os
from pathlib import Path

from .layout import NAMESPACE, RUN
from .processes import wait_until

ROOT = Path("/sys/fs/cgroup")
_PARENTS = RUN / "cgroups"


def is_unified() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def hierarchies() -> dict[str, str]:
    """Each cgroup v1 hierarchy's mount options, by its folder."""
    lines = [line.split(":")[1] for line in Path("/proc/self/cgroup").read_text().splitlines()]
    return {one.removeprefix("name="): f"none,{one}" if "=" in one else one for one in lines if one}


def _make(group: Path) -> None:
    group.mkdir(exist_ok=True)
    if not is_unified():
        for name in ("cpuset.cpus", "cpuset.mems"):  # empty in a new v1 group, which then takes no process
            if (group / name).exists():
                (group / name).write_text((group.parent / name).read_text())


def create_parents() -> None:
    if is_unified():
        # A v2 group that has processes, as the caller's does, cannot hand controllers to its children.
        groups = [ROOT / NAMESPACE]
    else:
        rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        groups = [
            ROOT / (kind.removeprefix("name=") or "unified") / own.lstrip("/") / NAMESPACE
            for _, kind, own in rows
        ]
    groups = [group for group in groups if group.parent.is_dir()]
    _PARENTS.write_text("\n".join(map(str, groups)))
    for group in groups:
        _make(group)
        if is_unified():
            controllers = (group / "cgroup.controllers").read_text().split()
            (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))


def parents() -> list[Path]:
    return [Path(line) for line in _PARENTS.read_text().splitlines()] if _PARENTS.exists() else []


def create(host: str) -> list[Path]:
    groups = [parent / host for parent in parents()]
    for group in groups:
        _make(group)
    return groups


def _set_frozen(host: str, is_frozen: bool) -> None:
    for parent in parents():
        if is_unified():
            with contextlib.suppress(FileNotFoundError):
                (parent / host / "cgroup.freeze").write_text(f"{is_frozen:d}")
        elif parent.is_relative_to(ROOT / "freezer"):
            for folder, _, _ in os.walk(parent / host):
                with contextlib.suppress(OSError):  # the group has gone
                    Path(folder, "freezer.state").write_text("FROZEN" if is_frozen else "THAWED")


def freeze(host: str) -> None:
    """All its programs hang, while its kernel still answers."""
    _set_frozen(host, True)


def thaw(host: str) -> None:
    """runc freezes a container for a moment, and under cgroup v1 a frozen process outlives SIGKILL."""
    _set_frozen(host, False)


def remove(host: str = "") -> None:
    """With no name, the lab's own groups too."""

    def is_gone() -> bool:
        try:
            for top in (parent / host for parent in parents()):
                if top.is_dir():
                    for group in [
                        *sorted((one for one in top.rglob("*") if one.is_dir()), reverse=True),
                        top,
                    ]:
                        group.rmdir()
        except OSError:  # its last processes are still ending
            return False
        return True

    wait_until(f"the control groups of {host or 'the lab'} to empty", is_gone)


def memory_in_use() -> int:
    """Bytes of anonymous memory in all hosts."""
    for parent in parents():
        if (stat := parent / "memory.stat").exists():
            rows = dict(line.split() for line in stat.read_text().splitlines())
            return int(rows.get("total_rss") or rows["anon"])
    raise RuntimeError("the lab has no memory control group")
