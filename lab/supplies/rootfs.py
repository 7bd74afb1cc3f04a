"""The root file system that the lab's hosts share: a bare Debian server."""

from functools import partial
from pathlib import Path

from ..layout import MIRROR_URL
from . import debian
from .cache import built, run
from .system import ensure_system_packages

_COMMON_PACKAGES = [
    *("systemd", "systemd-sysv", "dbus", "openssh-server", "sudo", "python3", "curl", "ca-certificates"),
    *("bzip2", "iproute2", "procps", "kmod", "util-linux", "mount", "e2fsprogs", "libseccomp2"),
]
PACKAGES = {"trixie": [*_COMMON_PACKAGES, "cloud-init"], "bookworm": _COMMON_PACKAGES}

_DPKG_OPTIONS = [
    "force-unsafe-io",
    *(f"path-exclude=/usr/share/{part}/*" for part in ("man", "locale", "doc")),
]

REACHING_OUT = ["apt-daily.timer", "apt-daily-upgrade.timer", "systemd-timesyncd.service"]
# The others would touch the kernel and disks that a host shares with the machine.
_MASKED = [
    *REACHING_OUT,
    *("fstrim.timer", "e2scrub_all.timer", "e2scrub_reap.service"),
    *("console-getty.service", "getty-static.service"),
    *("systemd-binfmt.service", "proc-sys-fs-binfmt_misc.automount"),
    *("systemd-modules-load.service", "systemd-pstore.service", "systemd-journald-audit.socket"),
    *("sys-kernel-debug.mount", "sys-kernel-tracing.mount", "sys-kernel-config.mount"),
    *("sys-fs-fuse-connections.mount", "dev-hugepages.mount"),
]

_CLOUD_INIT = """\
datasource_list: [ NoCloud ]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
ssh_deletekeys: false
ssh_genkeytypes: [ed25519]
apt: {preserve_sources_list: true}
"""

# What mmdebstrap copied from this machine, and what each host must have of its own.
_REMOVED = ["etc/hostname", "etc/resolv.conf", "etc/ssh/ssh_host_*", "var/lib/dbus/machine-id"]

_ADD_ADMIN = ["useradd", "--create-home", "--shell=/bin/bash", "--password=*", "admin"]
RECIPE = (_DPKG_OPTIONS, _REMOVED, _ADD_ADMIN, MIRROR_URL)


def rootfs(release: str = "trixie") -> Path:
    """Needs root. `release` is trixie or bookworm."""
    packages = PACKAGES[release]
    files = {"etc/systemd/journald.conf.d/lab.conf": "[Journal]\nReadKMsg=no\nAudit=\n"}
    if "cloud-init" in packages:
        files["etc/cloud/cloud.cfg.d/99_lab.cfg"] = _CLOUD_INIT
    build = partial(install_debian, release, packages, files, _MASKED)
    return built(f"rootfs-{release}", (packages, files, _MASKED, RECIPE), build)


def install_debian(
    release: str, packages: list[str], files: dict[str, str], masked: list[str], root: Path
) -> None:
    """With the lab's apt mirror, an admin who may sudo, and no identity of its own."""
    ensure_system_packages()
    _bootstrap(release, packages, root)
    run(["chroot", root, *_ADD_ADMIN])
    for pattern in _REMOVED:
        for path in root.glob(pattern):
            path.unlink()
    common = {
        "etc/apt/sources.list": f"deb [trusted=yes] {MIRROR_URL}/debian/{release} ./\n",
        "etc/sudoers.d/admin": "admin ALL=(ALL) NOPASSWD: ALL\n",
    }
    for name, text in (common | files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "etc/sudoers.d/admin").chmod(0o440)
    for unit in masked:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")


def _bootstrap(release: str, packages: list[str], root: Path) -> None:
    run(
        [
            # In a mount namespace of its own, a killed build leaves nothing mounted.
            *("unshare", "--mount", "mmdebstrap", "--mode=root", "--variant=apt", "--architectures=amd64"),
            *(f"--dpkgopt={option}" for option in _DPKG_OPTIONS),
            f"--include={','.join(packages)}",
            f"--keyring={debian.KEYRING}",
            *(release, root, debian.ARCHIVE),
        ]
    )
