"""Pure rules that the program, the report and the hosts must apply alike."""

from collections.abc import Callable, Mapping

from .codec import digest
from .kubernetes import STATIC_PODS
from .spec import SecretFile, Spec
from .versions import minor

CLAIM_SECONDS = 30  # for which a host stays claimed by a restore that no longer renews its claim
# From when on `sternpost status` and the alerts call for a person.
EXPIRY_SECONDS = 30 * 86400
LOCK_SECONDS = 3600


def quorum(voters: int) -> int:
    return voters // 2 + 1


def revision(spec: Spec, machine_revision: str) -> str:
    """A pool's worker is replaced when this changes."""
    return digest(spec.files, spec.programs, machine_revision)


def read_at_start(spec: Spec, secret: Callable[[SecretFile], object]) -> dict[str, list[object]]:
    """For each service, all that it reads only when it starts. It must restart when that changes."""
    inputs: dict[str, list[object]] = {}
    for path, file in sorted(spec.files.items()):
        inputs.setdefault(file.restarts, []).append((path, file.content))
    for _, place in sorted(spec.secrets.items()):
        inputs.setdefault(place.restarts, []).append(secret(place))
    for program in spec.programs:
        inputs.setdefault(program.restarts, []).append((program.name, program.version))
    if spec.etcd and spec.etcd.metrics_address:
        inputs.setdefault("sternpost-member", []).append(spec.etcd.metrics_address)
    if (kube := spec.kubernetes) and kube.control_plane and kube.patience > 1:  # in their startup probes
        for component in STATIC_PODS:
            inputs.setdefault(component, []).append(("patience", kube.patience))
    return {service: parts for service, parts in inputs.items() if service}


def needs_drain(before: Spec, after: Spec) -> bool:
    """Pods survive a restart of kubelet or containerd, but not a new minor of one or a new runtime."""

    def runtime(spec: Spec) -> list[object]:
        assert spec.kubernetes
        programs = [(one.name, one.version) for one in spec.programs if one.restarts == "containerd"]
        return [minor(spec.kubernetes.version), programs]

    return runtime(before) != runtime(after)


def spec_digest(agent: str, spec: Spec) -> str:
    return digest(agent, spec)


def secrets_digest(secrets: Mapping[str, str | None]) -> str:
    """Without the proxy's password, which could be guessed from it."""
    return digest({name: text for name, text in secrets.items() if name != "proxy.env"})
