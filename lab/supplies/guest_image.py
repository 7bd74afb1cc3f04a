"""The disk, kernel and initial RAM disk of the lab's virtual machine: Debian 13 as it boots on hardware."""

from pathlib import Path

from . import rootfs
from .cache import built, run
from .system import ensure_system_packages

_PACKAGES = [
    *rootfs.PACKAGES["trixie"],
    *("linux-image-cloud-amd64", "initramfs-tools", "udev", "systemd-resolved"),
]
_FILES = {
    "etc/fstab": "/dev/vda / ext4 defaults 0 1\n/dev/vdb none swap sw 0 0\n",
    "etc/cloud/cloud-init.disabled": "",
    # With no other server, resolved would ask public ones.
    "etc/systemd/resolved.conf.d/lab.conf": "[Resolve]\nFallbackDNS=\n",
}
_SIZE = "20G"  # sparse


def guest_image() -> Path:
    """A folder with `disk`, `kernel` and `initrd`."""
    ensure_system_packages({"qemu-system-x86_64": "qemu-system-x86"}, {})

    def build(folder: Path) -> None:
        root = folder / "root"
        rootfs.install_debian("trixie", _PACKAGES, _FILES, rootfs.REACHING_OUT, root)
        run(["chroot", root, "systemctl", "enable", "systemd-networkd", "systemd-resolved"])
        for name, pattern in (("kernel", "boot/vmlinuz-*"), ("initrd", "boot/initrd.img-*")):
            next(root.glob(pattern)).rename(folder / name)
        run(["mkfs.ext4", "-q", "-d", root, folder / "disk", _SIZE])
        run(["rm", "-rf", "--one-file-system", root])

    return built("guest", (_PACKAGES, _FILES, _SIZE, rootfs.RECIPE), build)
