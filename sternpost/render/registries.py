"""Where containerd pulls from, and with which login and CA. It reads these files at each pull."""

from urllib.parse import urlsplit

import tomli_w

from ..config.hosts import ServerLogin
from ..protocol import paths, rules
from ..protocol.spec import Json
from .host_settings import HostSettings
from .placed import Placed


def _ca_file(server: str) -> str:
    return f"{paths.REGISTRIES}/_authorities/{server}.crt"


def _access(server: str, logins: dict[str, ServerLogin]) -> Json:
    found: Json = {}
    if (login := logins.get(server)) and login.ca_cert:
        found["ca"] = _ca_file(server)
    if login and login.username and login.password:
        # From 2.1 on, containerd also sends it to a registry's token service.
        found["header"] = {"Authorization": rules.basic(login.username, login.password.get_secret_value())}
    return found


def files(host_settings: HostSettings) -> list[Placed]:
    mirrors, logins = host_settings.mirrors, host_settings.logins
    authorities = {server: login.ca_cert for server, login in sorted(logins.items()) if login.ca_cert}
    found = [Placed(_ca_file(server), ca, host_settings.is_secret(ca)) for server, ca in authorities.items()]
    for registry in sorted({*mirrors.registries, *logins}):
        hosts, mirror = _access(registry, logins), {}
        if url := mirrors.registries.get(registry):
            # containerd appends /v2, but a mirror under a prefix, as in Harbor or ECR, has it in the middle.
            mirror = {"override_path": True} if "/v2/" in urlsplit(url).path else {}
            mirror |= _access(rules.server_of(url), logins)
            if registry not in mirrors.fallback:  # the server is the last resort; by default, the registry
                hosts = {"server": url, **mirror}
            hosts["host"] = {url: {"capabilities": ["pull", "resolve"], **mirror}}
        is_secret = "header" in hosts | mirror
        found.append(Placed(f"{paths.REGISTRIES}/{registry}/hosts.toml", tomli_w.dumps(hosts), is_secret))
    return found
