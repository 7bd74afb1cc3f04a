"""Reads from the API server as a kubeconfig's user. Polling with kubectl would start a program each time."""

import base64
import json
import tempfile
from pathlib import Path

import yaml

from ...protocol import paths
from ...protocol.errors import StepError
from ...protocol.spec import Json
from ..https import Tls, request

_IN_MEMORY = Path("/run")


def read(path: str, kubeconfig: Path) -> Json | None:
    """None if there is no such object."""
    try:
        server, credentials = _access(kubeconfig)
    except OSError as error:
        raise StepError(f"there are no credentials for the API yet: {error}") from None
    # ssl takes a key only from a file.
    with tempfile.NamedTemporaryFile(dir=_IN_MEMORY, buffering=0) as file:
        file.write(credentials)
        code, text = request(server + path, Tls(paths.KUBE_PKI / "ca.crt", Path(file.name)), timeout=20)
    if code not in (200, 404):
        raise StepError(f"{server}{path} answered {code} {text[:300]}")
    return json.loads(text) if code == 200 else None


def _access(kubeconfig: Path) -> tuple[str, bytes]:
    """kubeadm embeds a certificate and its key. kubelet, which renews its own, names a file."""
    document = yaml.safe_load(kubeconfig.read_bytes())
    user = document["users"][0]["user"]
    parts = [
        Path(user[part]).read_bytes() if part in user else base64.b64decode(user[f"{part}-data"])
        for part in ("client-certificate", "client-key")
    ]
    return document["clusters"][0]["cluster"]["server"], b"\n".join(parts)
