"""Running programs, waiting and writing files, in the ways that every step must."""

import contextlib
import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from .paths import STATE

T = TypeVar("T")

_SECRETS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|\Z)"
    r"|\b[a-z0-9]{6}\.[a-z0-9]{16}\b"  # a bootstrap token
    r"|(?<=-key-data: )\S+"
    r"|(?<=://)[^/@\s]+:[^/@\s]+(?=@)",  # a password in a URL
    re.DOTALL,
)


class StepError(Exception):
    """A failure that its text explains."""


class FinalError(StepError):
    """A failure that waiting will not cure."""


def redact(text: str) -> str:
    return _SECRETS.sub("[secret]", text)


def say(text: str) -> None:
    # A step finishes its work even when the `pulumi up` that listens to it has been killed.
    with contextlib.suppress(OSError):
        # pulumi-command stops reading, for good, at a line of 64 KB.
        print(redact(text)[:15000], file=sys.stderr, flush=True)


def run(*argv: str | Path, stdin: str | None = None, timeout: float = 120, check: bool = True) -> str:
    words = [str(word) for word in argv]
    title = shlex.join([Path(words[0]).name, *words[1:4]])
    try:
        done = subprocess.run(
            words, input=stdin or "", capture_output=True, text=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise StepError(f"`{title}` did not finish in {timeout:.0f} s") from None
    if check and done.returncode:
        output = "\n".join((done.stderr.strip() or done.stdout.strip()).splitlines()[-25:])
        output = f"killed by signal {-done.returncode}" if done.returncode < 0 else output
        raise StepError(redact(f"`{title}` failed: {output}"))
    return done.stdout


def apart(step: str, given: str) -> str:
    """One of our own steps, in a process of its own: botocore would double a service's memory for good."""
    command = [sys.executable, "-I", sys.path[0], step]
    return subprocess.run(command, input=given, stdout=subprocess.PIPE, text=True).stdout


def wait_for(what: str, probe: Callable[[], T | None], seconds: float, pause: float = 0.5) -> T:
    """Returns the probe's first true result. A probe may raise StepError to say why it has none yet."""
    started = said = time.monotonic()
    while True:
        reason = ""
        try:
            if result := probe():
                return result
        except FinalError:
            raise
        except StepError as error:
            reason = f": {error}"
        now = time.monotonic()
        if now - started > seconds:
            raise StepError(f"waited {seconds:.0f} s for {what}{reason}")
        if now - said > 10:
            said = now
            say(f"waiting for {what}{reason}")
        time.sleep(pause)


def write_file(path: str | Path, text: str, mode: int = 0o644, owner: str = "root") -> None:
    """All or nothing, and on the disk when it returns."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The leading dot keeps kubelet from reading half a manifest.
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", dir=path.parent, prefix=".", delete=False
    ) as file:
        try:
            file.write(text)
            file.flush()
            os.fchmod(file.fileno(), mode)
            os.fsync(file.fileno())
            if owner != "root":
                shutil.chown(file.name, owner, owner)
            os.replace(file.name, path)
        finally:
            Path(file.name).unlink(missing_ok=True)
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def read_file(path: str | Path) -> str | None:
    try:
        return Path(path).read_bytes().decode(errors="replace")
    except FileNotFoundError:
        return None


@contextlib.contextmanager
def alone(name: str, seconds: float = 1200) -> Iterator[None]:
    """One step of a kind at a time on this host: that of a killed `pulumi up` may still be running."""
    STATE.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (STATE / f"{name}.lock").open("w") as file:

        def take() -> bool:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return False

        wait_for(f"an earlier {name} step on this host to end", take, seconds, pause=0.2)
        yield


def unit_facts(unit: str) -> dict[str, str]:
    shown = run("systemctl", "show", "--property=ActiveState,SubState,MainPID,NRestarts", unit)
    return dict(line.split("=", 1) for line in shown.splitlines())


def is_running(unit: str) -> bool:
    return unit_facts(unit)["SubState"] == "running"


def last_words(unit: str, lines: int = 8) -> str:
    return redact(run("journalctl", "--unit", unit, f"--lines={lines}", "--output=cat", check=False).strip())


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
