"""A virtual machine in the lab's network, for what a container cannot have: a kernel, swap and a clock."""

import re
import subprocess
import uuid
from pathlib import Path

from . import network, processes, services
from .layout import GATEWAY, RUN, SSH_KEY
from .supplies.cache import run
from .supplies.guest_image import guest_image

NAME, ADDRESS = "guest", "10.77.0.61"
FOLDER = RUN / NAME
CONSOLE = FOLDER / "console.log"
_TAP = "tap-guest"
# Each switch between programs empties an emulator's caches, so these ask for fewer.
_KERNEL_FLAGS = "root=/dev/vda console=ttyS0 mitigations=off highres=off preempt=none"
_OWN_FILES = FOLDER / "files"


def create() -> None:
    """Makes it, still off. It lets the lab's key in as root and as admin."""
    files = {
        "etc/hostname": f"{NAME}\n",
        "etc/hosts": f"127.0.0.1 localhost\n127.0.1.1 {NAME}\n",
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        "etc/systemd/network/lab.network": (
            f"[Match]\nDriver=virtio_net\n[Network]\nAddress={ADDRESS}/16\nGateway={GATEWAY}\nDNS={GATEWAY}\n"
        ),
        "etc/ssh/lab_keys": SSH_KEY.with_suffix(".pub").read_text(),
        "etc/ssh/sshd_config.d/lab.conf": "AuthorizedKeysFile /etc/ssh/lab_keys\n",
        "etc/sternpost/environment": "AWS_EC2_METADATA_DISABLED=true\n",
    }
    for name, text in files.items():
        (_OWN_FILES / name).parent.mkdir(parents=True, exist_ok=True)
        (_OWN_FILES / name).write_text(text)
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", _OWN_FILES / "etc/ssh/ssh_host_ed25519_key"])
    (FOLDER / "known_hosts").write_text(f"{ADDRESS} {host_key()}\n")
    run(["cp", "--sparse=always", guest_image() / "disk", FOLDER / "disk"])
    copy = "mkdir root && mount -o loop disk root && cp -r files/. root && umount root"
    run(["unshare", "--mount", "sh", "-c", copy], cwd=FOLDER)
    run(["sh", "-c", "truncate --size=1G swap && chmod 600 swap && mkswap swap"], cwd=FOLDER)
    network.inside("tuntap", "add", _TAP, "mode", "tap")
    network.inside("link", "set", _TAP, "up", "master", network.BRIDGE)


def host_key() -> str:
    return " ".join((_OWN_FILES / "etc/ssh/ssh_host_ed25519_key.pub").read_text().split()[:2])


def _processor() -> list[str]:
    can_virtualise = re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text())
    if can_virtualise and Path("/dev/kvm").exists():
        return ["-accel", "kvm", "-cpu", "host"]
    return ["-accel", "tcg", "-cpu", "Nehalem"]  # newer models' vector instructions are slow to emulate


def start() -> None:
    """Returns when it takes a login."""
    image = guest_image()
    services.start(
        NAME,
        *("qemu-system-x86_64", "-nodefaults", "-display", "none", *_processor(), "-smp", "4", "-m", "4G"),
        *("-kernel", image / "kernel", "-initrd", image / "initrd", "-append", _KERNEL_FLAGS),
        *("-drive", f"file={FOLDER}/disk,format=raw,if=virtio"),
        *("-drive", f"file={FOLDER}/swap,format=raw,if=virtio"),
        *("-nic", f"tap,ifname={_TAP},script=no,downscript=no,model=virtio-net-pci"),
        *("-device", "virtio-rng-pci"),
        *("-chardev", f"file,id=console,path={CONSOLE},append=on", "-serial", "chardev:console"),
    )
    processes.wait_until(
        f"the guest to boot (see {CONSOLE})", lambda: shell("echo on", check=False), 600, pause=2
    )


def cut_power() -> None:
    """Whatever its kernel had not yet written to the disk is lost."""
    services.stop(NAME)


def shell(script: str, *, check: bool = True) -> str:
    """Runs a script as root, over SSH."""
    options = ["BatchMode=yes", "ConnectTimeout=60", f"UserKnownHostsFile={FOLDER}/known_hosts"]
    ssh = ["ssh", "-F", "none", "-i", str(SSH_KEY), *(f"-o{option}" for option in options), f"root@{ADDRESS}"]
    done = subprocess.run(
        [*network.ENTER, *ssh, script], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    if check and done.returncode:
        raise RuntimeError(f"{NAME}: `{script}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout.strip()
