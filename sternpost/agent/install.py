"""Puts a spec's files and programs in place. It restarts nothing but timers."""

import os
import shutil
from pathlib import Path

from ..protocol import paths
from ..protocol.spec import Program, Spec
from . import downloads, hand_edits, state
from .system import read_file, run, write_file

# On the PATH of people who log in, where /usr allows it.
FOR_PEOPLE = ("etcdctl", "etcdutl", "kubeadm", "kubectl", "ctr", "helm")
PEOPLES_BIN = Path("/usr/local/bin")
_CNI_BIN = Path("/opt/cni/bin")
ORIGINAL = ".before-sternpost"  # added to the name of a file that was there before ours


def install(spec: Spec) -> None:
    ledger = state.folder(spec.role) / "files"
    ours = set((read_file(ledger) or "").splitlines())
    changed = state.drifted(spec)
    for path in changed:
        if path not in ours and os.path.isfile(path):
            shutil.copy2(path, f"{path}{ORIGINAL}")
        elif not _is_of_ours(path, spec):
            hand_edits.keep(path)
    write_file(ledger, "\n".join(sorted(ours | set(spec.files))))
    for path in changed:
        write_file(path, spec.files[path].content, spec.files[path].mode)
    for path, file in spec.files.items():
        os.chmod(path, file.mode)
    for path in ours - set(spec.files):
        Path(path).unlink(missing_ok=True)
    write_file(ledger, "\n".join(sorted(spec.files)))
    for program in spec.programs:
        _link(program)

    if units := wanted_units(spec):
        run("systemctl", "enable", "--no-reload", *units)
    if any(Path(path).parent == paths.UNITS for path in changed):
        run("systemctl", "daemon-reload")
    run("systemctl", "start", *(unit for unit in units if unit.endswith(".timer")))


def _is_of_ours(path: str, spec: Spec) -> bool:
    known = (state.running(spec.role), state.staged(spec.role))
    return read_file(path) in [one.files[path].content for one in known if path in one.files]


def wanted_units(spec: Spec) -> list[str]:
    """Those that start at boot."""
    return [
        Path(path).name
        for path, file in spec.files.items()
        if Path(path).parent == paths.UNITS and "[Install]" in file.content
    ]


def place_of(program: Program, executable: Path) -> Path:
    """Where others look for it."""
    return (_CNI_BIN if program.name == "cni-plugins" else paths.BIN) / executable.name


def _link(program: Program) -> None:
    for executable in downloads.executables(program):
        if program.name == "cni-plugins":
            # Pods mount this folder, where a link would lead nowhere.
            copy = place_of(program, executable)
            if not copy.exists() or copy.stat().st_mtime != executable.stat().st_mtime:
                _CNI_BIN.mkdir(parents=True, exist_ok=True)
                os.replace(shutil.copy2(executable, _CNI_BIN / ".new"), copy)
            continue
        link, new = place_of(program, executable), paths.BIN / f".{executable.name}"
        paths.BIN.mkdir(parents=True, exist_ok=True)
        new.unlink(missing_ok=True)
        new.symlink_to(executable)
        new.replace(link)
        shortcut = PEOPLES_BIN / executable.name
        if shortcut.name in FOR_PEOPLE and os.access(PEOPLES_BIN, os.W_OK) and not os.path.lexists(shortcut):
            shortcut.symlink_to(link)


def finish(spec: Spec) -> None:
    """Records that the spec runs, and drops the programs that a rollback would no longer need."""
    before = state.applied(spec.role)
    state.save_applied(spec)
    in_use = {paths.program_folder(program.name, program.version) for program in spec.programs}
    for program in before.spec.programs if before else []:
        if (folder := paths.program_folder(program.name, program.version)) not in in_use:
            shutil.rmtree(folder, ignore_errors=True)
