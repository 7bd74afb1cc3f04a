"""The certificates that kubeadm signs on a control plane."""

import json
import time
from datetime import datetime

from ...protocol import paths
from ...protocol.progress import say
from ..system import run

RENEW_DAYS = 90
_CONFIG = f"--config={paths.CLUSTER_DOCUMENTS}"  # so that neither command needs the API server


def expiries() -> dict[str, float]:
    shown = json.loads(run("kubeadm", "certs", "check-expiration", _CONFIG, "--output=json"))
    ours = [one for one in shown["certificates"] if not one["missing"] and "etcd" not in one["name"]]
    return {one["name"]: datetime.fromisoformat(one["expirationDate"]).timestamp() for one in ours}


def days_left() -> float:
    return (min(expiries().values(), default=float("inf")) - time.time()) / 86400


def renew() -> None:
    """The etcd client's certificate is Pulumi's to renew: its CA's key is on no host."""
    for name in expiries():
        say(f"renewing {name}")
        run("kubeadm", "certs", "renew", name, _CONFIG)
