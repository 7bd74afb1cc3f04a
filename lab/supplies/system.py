"""The few packages that the lab needs on this machine itself. None of them starts a service."""

import contextlib
import os
import shutil
from collections.abc import Mapping

from .cache import SupplyError, locked, run, say
from .debian import KEYRING

_PACKAGE_OF_PROGRAM = {
    "mmdebstrap": "mmdebstrap",
    "nft": "nftables",
    "ip": "iproute2",
    "ssh": "openssh-client",
    "ssh-keygen": "openssh-client",
    "mkfs.ext4": "e2fsprogs",
    "losetup": "mount",
    "nsenter": "util-linux",
    "unshare": "util-linux",
    "sysctl": "procps",
}
_PACKAGE_OF_FILE = {str(KEYRING): "debian-archive-keyring"}


def _missing(programs: Mapping[str, str], files: Mapping[str, str]) -> list[str]:
    missing = {package for program, package in programs.items() if not shutil.which(program)}
    return sorted(missing | {package for file, package in files.items() if not os.path.exists(file)})


def ensure_system_packages(
    programs: Mapping[str, str] = _PACKAGE_OF_PROGRAM, files: Mapping[str, str] = _PACKAGE_OF_FILE
) -> None:
    with locked("system-packages"):
        missing = _missing(programs, files)
        if not missing:
            return
        names = ", ".join(missing)
        if not shutil.which("apt-get"):
            raise SupplyError(f"the lab needs apt and {names}; run it on Debian or Ubuntu, or in such a VM")
        if os.geteuid() != 0:
            raise SupplyError(f"the lab needs root to install {names}")
        say(f"installing {names}")
        apt_get = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=120"]
        # A broken third-party source fails the update, yet need not fail the install.
        with contextlib.suppress(SupplyError):
            run([*apt_get, "update"])
        run([*apt_get, "install", "--yes", "--no-install-recommends", *missing])
