"""What the etcd and kubeadm components need to know of a machine, wherever it came from."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pulumi

from sternpost.remote.login import Login


@dataclass(frozen=True)
class Machine:
    name: str
    address: pulumi.Input[str]
    login: pulumi.Input[Login]
    node_name: pulumi.Input[str] = ""  # in Kubernetes; default: the name
    generation: int = 1
    offline: bool = False
    # For a machine that its group replaces: what /etc/sternpost/machine-revision must hold.
    revision: pulumi.Input[str] | None = None
    # Stores what a replacement of this machine boots from.
    remember: "Callable[[NodeState], pulumi.Resource] | None" = None
    depends_on: list[pulumi.Resource] = field(default_factory=list)


@dataclass(frozen=True)
class NodeState:
    """All that a replacement machine needs to take a node's place."""

    spec: pulumi.Output[str]  # resolves only after the node's gated step has succeeded
    secrets: dict[str, pulumi.Output[str]]
