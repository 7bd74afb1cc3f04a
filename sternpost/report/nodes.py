"""The nodes that join, restart, are replaced or leave."""

from collections import defaultdict
from dataclasses import dataclass, field

from ..config.base import SECRET
from ..protocol.rules import needs_drain
from ..protocol.spec import Spec
from . import boot, services
from .model import ROLES, NodeChange, Role
from .preview import Step
from .settings import Edit, at

# The last words of the commands that components/ makes for each node, and then for the whole cluster.
_NODE_STEPS = (
    *("check", "stage", "certificate-copy", "start", "grow-volume", "control-plane-join", "taint"),
    *("join-token", "worker-join", "apply", "replace", "roll"),
)
_CLUSTER_STEPS = (
    *("found", "grow", "shrink", "backup-before-kubernetes-upgrade", "backup-after-new-key"),
    *("intent", "kubeadm-init", "remove-nodes", "settle"),
)
_COMPONENTS = ("EtcdCluster", "KubeadmCluster")
UNGATED = "it gets a new group, with no health gate"


def _kind(step: Step) -> str | None:
    if not step.is_command or step.component not in _COMPONENTS:
        return None
    return next((kind for kind in _NODE_STEPS if step.short_name.endswith(f"-{kind}")), None)


def is_known_step(step: Step) -> bool:
    is_ours = step.is_command and step.component in _COMPONENTS
    return bool(_kind(step)) or (is_ours and step.short_name in _CLUSTER_STEPS)


def intent_of(changes: list[Step]) -> Step | None:
    """The command whose nonce reruns the steps for the whole cluster, if it runs."""
    return next((one for one in changes if is_known_step(one) and one.short_name == "intent"), None)


def is_behind(step: Step, source: Step | None) -> bool:
    """An earlier run stopped between the `source` of a nonce and this step. No preview shows its change."""
    if step.op == "create" or not source:
        return "stdin" in step.changed_inputs
    seen, printed = at(step.old_state.stdin, "after"), source.old_state.outputs.get("stdout")
    return seen is not None and printed not in (seen, SECRET, None)


@dataclass(frozen=True)
class Node:
    name: str
    role: Role
    steps: dict[str, Step]  # those that change, by kind

    def reruns_with(self, kind: str, changed_input: str) -> bool:
        step = self.steps.get(kind)
        return bool(step and step.op in ("update", "replace") and changed_input in step.changed_inputs)

    def specs(self) -> tuple[Spec | None, Spec | None]:
        if not (stage := self.steps.get("stage")):
            return None, None
        return services.spec_of(stage.old_state.stdin), services.spec_of(stage.new_state.stdin)

    def given(self, kind: str, key: str) -> tuple[object, object]:
        """A step's input before and after. None where it cannot be read."""
        step = self.steps.get(kind)
        return (at(step.old_state.stdin, key), at(step.new_state.stdin, key)) if step else (None, None)

    def is_behind(self, kind: str) -> bool:
        step = self.steps.get(kind)
        return bool(step and is_behind(step, self.steps.get("certificate-copy") or self.steps.get("stage")))


def touched(changes: list[Step], edit: Edit) -> list[Node]:
    grouped: dict[tuple[str, str], dict[str, Step]] = defaultdict(dict)
    for step in changes:
        if kind := _kind(step):
            grouped[step.component, step.short_name.removesuffix(f"-{kind}")][kind] = step
    control_planes = {*edit.before.named("control plane"), *edit.after.named("control plane")}

    def role(component: str, name: str, steps: dict[str, Step]) -> Role:
        if component == "EtcdCluster":
            return "etcd"
        if "roll" in steps:
            return "pool"
        return "control plane" if name in control_planes or "control-plane-join" in steps else "worker"

    found = [Node(name, role(component, name, steps), steps) for (component, name), steps in grouped.items()]
    return sorted(found, key=lambda node: (ROLES.index(node.role), node.name))


@dataclass
class Movements:
    joins: list[NodeChange] = field(default_factory=list)
    restarts: list[NodeChange] = field(default_factory=list)
    replaced: list[NodeChange] = field(default_factory=list)
    leaves: list[NodeChange] = field(default_factory=list)


def movements(nodes: list[Node], changes: list[Step], edit: Edit) -> Movements:
    result = Movements()
    keys = [step for step in changes if step.component == "Pki"]
    by_secrets, by_settings = services.by_secrets(edit, keys), services.by_settings(edit)
    for role in ROLES:
        # The settings know of nodes that have no steps, being offline; the steps, of an unfinished run.
        before, after = set(edit.before.named(role)), set(edit.after.named(role))
        returning = set(edit.after.online(role)) & before - set(edit.before.online(role))
        joining, leaving = set(edit.after.online(role)) - before, before - after
        for node in (node for node in nodes if node.role == role):
            first = node.steps.get("stage") or node.steps.get("roll")
            if first and first.op == "delete":
                leaving |= {node.name} - after
            elif node.name in returning:
                result.restarts.append(_restart(node, set(), "it was offline, and catches up"))
            elif first and first.op == "create":
                joining.add(node.name)
            else:
                result.replaced += _replacement(node, changes)
                if role != "pool":
                    result.restarts += _restarts(node, by_secrets, by_settings, edit, bool(keys))
        result.joins += [NodeChange(name, role) for name in sorted(joining)]
        result.leaves += [NodeChange(name, role, drained=role != "etcd") for name in sorted(leaving)]
    result.leaves.sort(key=lambda one: one.role == "etcd")  # only once the API servers have let go of them
    result.replaced[:0] = [_ungated(step, edit) for step in changes if is_group_replacement(step)]
    return result


def is_group_replacement(step: Step) -> bool:
    is_group = step.type == "aws:autoscaling/group:Group"
    return is_group and step.op == "replace" and step.component in ("DurableNode", "WorkerPool")


def _ungated(group: Step, edit: Edit) -> NodeChange:
    owner = group.parent_name.removesuffix("-pool") if group.component == "WorkerPool" else group.parent_name
    named = [(name, role) for role in ROLES for name in edit.after.named(role) if owner.endswith(f"-{name}")]
    other: tuple[str, Role] = ("bastion", "bastion") if owner.endswith("-bastion") else (owner, "etcd")
    return NodeChange(*max(named, key=lambda one: len(one[0]), default=other), why=UNGATED)


def _replacement(node: Node, changes: list[Step]) -> list[NodeChange]:
    is_pool = node.role == "pool"
    kind, key = ("roll", "pool.revision") if is_pool else ("replace", "revision")
    before, after = node.given(kind, key)
    if not node.reruns_with(kind, "stdin") or (before and before == after):
        return []
    step, why = node.steps[kind], ""
    after = after or node.given("stage", "machine")[1]
    if not (before and after and before != after):
        owner = f"{step.parent_name.rpartition('-')[0]}-{node.name}{'-pool' if is_pool else ''}"
        resources = [one for one in changes if one.parent_name == owner]
        is_new = False if before and after else boot.has_new_revision(resources)
        if is_behind(step, intent_of(changes)) if is_pool else node.is_behind(kind):
            why = "an earlier run stopped before it had finished this node"
        elif is_new is None:
            why = "the preview does not show the new revision"
        elif not is_new:
            return []
    return [NodeChange(node.name, node.role, certain=not why, drained=node.role != "etcd", why=why)]


def _restarts(
    node: Node, by_secrets: set[str], by_settings: set[str], edit: Edit, has_new_keys: bool
) -> list[NodeChange]:
    restarted, doubt, is_drained = set[str](), "", False
    before, after = node.specs()
    if before and after:
        restarted = services.by_spec(before, after)
        is_drained = node.role != "etcd" and needs_drain(before, after)
    elif node.reruns_with("stage", "stdin"):
        restarted, stage = set(by_settings), node.steps["stage"]
        if SECRET in (stage.old_state.inputs.get("stdin"), stage.new_state.inputs.get("stdin")):
            doubt = "its files hold a secret setting, so the preview hides them"
        elif "create" in stage.changed_inputs or edit.before == edit.after:
            # Otherwise the same release renders them, and the settings tell all.
            doubt = "its files are not known until the run"

    if node.reruns_with("certificate-copy", "stdin"):
        restarted |= by_secrets
        if (check := node.steps.get("check")) and "environment.STERNPOST_PROXY" in check.changed_paths:
            restarted.add("containerd")
        elif not (by_secrets or has_new_keys or "stage" in node.steps):
            doubt = "one of its secrets changes, and the preview does not show which"
    if len(set(node.given("check", "generation"))) > 1 or (
        before and after and before.generation != after.generation
    ):
        doubt = "its new generation repairs any drift"
    if node.is_behind("apply"):
        restarted, doubt = set(), "an earlier run stopped before it had finished this node"
    change = _restart(node, restarted, doubt, is_drained)
    return [change] if change.services or change.may_restart else []


def _restart(node: Node, restarted: set[str], doubt: str, is_drained: bool = False) -> NodeChange:
    """With a `doubt`, all other services of the node may restart too."""
    own = services.OF_ROLE[node.role]
    certain = [service for service in own if service in restarted]
    # These exit if they lead and cannot renew their lease, for which they ask this host's API server.
    possible = own if doubt else services.LEADERS if services.API_SERVER in certain else ()
    others = [service for service in possible if service not in certain]
    return NodeChange(node.name, node.role, certain, others, bool(certain), is_drained, doubt)
