"""From the stack file's `ssh` block and a node's entry to its login."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.hosts import Node, Ssh
from ..protocol.errors import StepError
from .login import Login

if TYPE_CHECKING:
    import paramiko


@cache
def _known_hosts(path: str) -> "paramiko.HostKeys":
    import paramiko  # slow, and most stacks have no such file

    try:
        return paramiko.HostKeys(str(Path(path).expanduser()))
    except OSError as error:
        raise StepError(f"ssh.knownHostsFile {path} cannot be read: {error.strerror}") from None


def _host_key(ssh: Ssh, host: str, port: int, given: str | None) -> str | None:
    if given or not ssh.known_hosts_file:
        return given
    known = _known_hosts(ssh.known_hosts_file).lookup(host if port == 22 else f"[{host}]:{port}")
    # Not RSA: pinned to it, pulumi-command asks for SHA-1 signatures, which sshd refuses.
    for kind in ("ssh-ed25519", "ecdsa-sha2-nistp256", "ecdsa-sha2-nistp384", "ecdsa-sha2-nistp521"):
        if known and kind in known:
            return f"{kind} {known[kind].get_base64()}"
    if ssh.accept_unknown_host_keys:
        return None
    raise StepError(
        f"{ssh.known_hosts_file} has no Ed25519 or ECDSA key for {host}; add one, or set its hostKey"
    )


def login_of(ssh: Ssh, node: Node) -> Login:
    assert node.host
    key, jump = ssh.private_key.get_secret_value() if ssh.private_key else None, None
    if bastion := ssh.bastion:
        host_key = _host_key(ssh, bastion.host, bastion.port, bastion.host_key)
        own_key = bastion.private_key.get_secret_value() if bastion.private_key else key
        jump = Login(bastion.host, bastion.port, bastion.user or ssh.user, host_key, own_key)
    port = node.port or ssh.port
    return Login(
        node.host, port, node.user or ssh.user, _host_key(ssh, node.host, port, node.host_key), key, jump
    )
