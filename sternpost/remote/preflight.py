"""The first step on a host: refuses one that cannot work before anything changes, or installs the agent."""

import shlex
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path

from ..protocol.errors import FinalError
from ..protocol.messages import Preflight
from ..protocol.operating_systems import OLDEST_PYTHON, PYTHON
from ..protocol.progress import wait_for
from . import ssh
from .login import Login


def objection(facts: Mapping[str, str], user: str, owner: str, address: str) -> str | None:
    if "root" not in facts:
        return f"sudo is missing or wants a password; give {user} passwordless sudo, or log in as root"
    oldest = ".".join(map(str, OLDEST_PYTHON))
    if not facts["python"]:
        return f"it has no {PYTHON}; install Python {oldest} or newer"
    if tuple(map(int, facts["python"].split("."))) < OLDEST_PYTHON:
        return f"its Python is {facts['python']}; install {oldest} or newer"
    if facts["machine"] not in ("Linux x86_64", "Linux aarch64") or "systemd" not in facts:
        return f"it needs Linux with systemd on amd64 or arm64, and is {facts['machine']}"
    if facts["owner"] and facts["owner"].split()[0] != owner:
        cluster = facts["owner"].split()[1]
        return f"it belongs to another cluster ({cluster}); if that is over, run `sternpost reset` on it"
    if not facts["owner"] and (theirs := [name for name in ("kubernetes", "etcd") if name in facts]):
        return f"it belongs to another cluster: it runs {' and '.join(theirs)} that sternpost did not install"
    if facts["addresses"].split() and address not in facts["addresses"].split():
        return f"it has no address {address}; set `address` to one of {facts['addresses'].strip()}"
    return None


def _script(name: str) -> str:
    return f"sh -c {shlex.quote(files(__package__).joinpath(name).read_text())} sh"


def check_and_install(login: Login, given: Preflight) -> None:
    def attempt() -> bool:
        with ssh.connected(login, 10) as client:
            lines = ssh.execute(client, _script("inspect.sh"), seconds=60).output.splitlines()
            facts = dict(line.split("=", 1) for line in lines if "=" in line)
            if reason := objection(facts, login.user, given["owner"], given["address"]):
                raise FinalError(f"{given['name']} ({login.host}) cannot be used, and is unchanged: {reason}")
            if facts["agent"] != given["agent"]:
                command = login.as_root(f"{_script('unpack.sh')} {given['agent']}")
                result = ssh.execute(client, command, Path(given["archive"]).read_bytes(), seconds=600)
                if result.status:
                    raise FinalError(f"{given['name']}: the agent could not be installed: {result.errors}")
        return True

    hint = f"{given['name']} to answer over SSH (if it is dead, set `offline: true` or remove it)"
    wait_for(hint, attempt, given["patience"], pause=2)
