"""containerd's configuration."""

import tomllib
from urllib.parse import urlsplit

import tomli_w

from ..config.hosts import Mirrors
from ..config.kubernetes import Kubernetes
from ..protocol.spec import File
from .merging import deep_merge

_REGISTRIES = "/etc/containerd/certs.d"


def files(mirrors: Mirrors, settings: Kubernetes) -> dict[str, File]:
    runc = {"runtime_type": "io.containerd.runc.v2", "options": {"SystemdCgroup": True}}
    config = {
        "version": 3,
        "plugins": {
            "io.containerd.cri.v1.images": {
                # Not kubeadm's tag of the day, which would restart containerd at each upgrade.
                "pinned_images": {"sandbox": f"{settings.image_repository}/pause:3.10.1"},
                "registry": {"config_path": _REGISTRIES},
            },
            "io.containerd.cri.v1.runtime": {"containerd": {"runtimes": {"runc": runc}}},
        },
    }
    text = tomli_w.dumps(deep_merge(config, tomllib.loads(settings.containerd)))
    found = {"/etc/containerd/config.toml": File(text, restarts="containerd")}
    for registry, url in mirrors.registries.items():
        # containerd appends /v2, but a mirror under a prefix, as in Harbor or ECR, has it in the middle.
        path = {"override_path": True} if "/v2/" in urlsplit(url).path else {}
        # As the server too, so that a pull never falls back to the registry itself.
        hosts = {"server": url, **path, "host": {url: {"capabilities": ["pull", "resolve"], **path}}}
        found[f"{_REGISTRIES}/{registry}/hosts.toml"] = File(tomli_w.dumps(hosts))
    return found
