"""The certificates that kubeadm signs on a control plane, and the one that kubelet logs in with."""

import ssl
import time
from pathlib import Path

from ...protocol import paths
from ...protocol.progress import say
from .. import der
from ..system import run
from . import reading

RENEW_DAYS = 90
KUBELET_CLIENT = Path("/var/lib/kubelet/pki/kubelet-client-current.pem")
_CONFIG = f"--config={paths.CLUSTER_DOCUMENTS}"  # so that a renewal does not need the API server
_PAIRS = ("apiserver", "apiserver-kubelet-client", "front-proxy-client")
_NEEDED = (*_PAIRS, "admin.conf", "controller-manager.conf", "scheduler.conf")


def files_of(name: str) -> list[Path]:
    """By kubeadm's name for it."""
    if name in _PAIRS:
        return [paths.KUBE_PKI / f"{name}.{ending}" for ending in ("crt", "key")]
    return [paths.KUBERNETES / name]


def _expiry(files: list[Path]) -> float | None:
    """None unless a program could start with this certificate and key."""
    try:
        is_kubeconfig = files[0].suffix == ".conf"
        pem = reading.access(files[0])[1] if is_kubeconfig else b"\n".join(map(Path.read_bytes, files))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(reading.in_memory(pem))
        return der.expiry(pem)
    except (OSError, ValueError):
        return None


def expiries() -> dict[str, float]:
    found = {name: _expiry(files_of(name)) for name in (*_NEEDED, "super-admin.conf")}
    return {name: at for name, at in found.items() if at}


def unusable() -> list[str]:
    return [name for name in _NEEDED if not _expiry(files_of(name))]


def can_kubelet_log_in() -> bool:
    """It renews its certificate only while that is valid."""
    return (_expiry([KUBELET_CLIENT]) or 0) > time.time()


def days_left() -> float:
    return (min(expiries().values(), default=float("inf")) - time.time()) / 86400


def renew() -> None:
    """The etcd client's certificate is Pulumi's to renew: its CA's key is on no host."""
    for name in expiries():
        say(f"renewing {name}")
        run("kubeadm", "certs", "renew", name, _CONFIG)
