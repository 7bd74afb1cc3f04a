"""The few programs that come from the distribution."""

import shutil

from ..protocol.errors import FinalError
from ..protocol.progress import say, wait_for
from .system import run


def install(packages: dict[str, str]) -> None:
    missing = sorted({package for command, package in packages.items() if not shutil.which(command)})
    if not missing:
        return
    if not shutil.which("apt-get"):
        raise FinalError(f"this host has no apt-get; install {', '.join(missing)} on it first")
    say(f"installing {', '.join(missing)}")
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "NEEDRESTART_SUSPEND=1", "apt-get", "--quiet", "--yes"]

    # A new host's own first update holds the locks for a while, and `update` cannot be told to wait.
    def attempt() -> bool:
        run(*apt, "update", timeout=300)
        run(*apt, "install", "--no-install-recommends", *missing, timeout=600)
        return True

    wait_for("apt", attempt, 600, pause=3)
