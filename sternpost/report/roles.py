"""What an IAM role may do after the change that it could not do before."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..config.base import SECRET
from .model import Finding, maybe_weaker, weaker
from .preview import State, Step, as_object
from .settings import Edit

_POLICY = "aws:iam/rolePolicy:RolePolicy"
# The settings that go into a policy's resources, where Pulumi does not know that they are secret.
_IN_RESOURCES = (
    "name",
    "aws.accountId",
    "aws.region",
    "aws.etcdVolume.kmsKeyId",
    *(f"etcd.{store}.s3.{key}" for store in ("backup", "restoreFrom") for key in ("bucket", "prefix")),
)


@dataclass(frozen=True)
class _Grant:
    action: str
    resource: str
    conditions: dict[tuple[str, str], list[str]]  # by operator and key

    def covers(self, other: "_Grant") -> bool:
        return (
            _matches(self.action.lower(), other.action.lower())
            and _matches(self.resource, other.resource)
            and all(
                _implies(key[0], other.conditions.get(key), values) for key, values in self.conditions.items()
            )
        )


def _matches(pattern: str, other: str) -> bool:
    """Whether `pattern` matches all that the pattern `other` does."""
    # ${*} is a plain star, so it must not be taken for the wildcard.
    pattern, other = (
        re.sub(r"\$\{([*?])\}", lambda one: f"\0{ord(one[1])}", each) for each in (pattern, other)
    )
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "[^*]"), other))


def _implies(operator: str, values: list[str] | None, allowed: list[str]) -> bool:
    if values and operator == "StringLike":
        return all(any(_matches(pattern, value) for pattern in allowed) for value in values)
    return values == allowed


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]  # AWS gives a list of one back as its item


def _grants(state: State) -> list[_Grant] | None:
    """None if the policy is hidden, or has a kind of statement that sternpost never writes."""
    statements = _listed((as_object(state.inputs.get("policy")) or {}).get("Statement", {}))
    if not all(one.get("Effect") == "Allow" and {"Action", "Resource"} <= one.keys() for one in statements):
        return None
    found: list[_Grant] = []
    for statement in statements:
        conditions = {
            (operator, key): _listed(values)
            for operator, block in statement.get("Condition", {}).items()
            for key, values in block.items()
        }
        actions, resources = _listed(statement["Action"]), _listed(statement["Resource"])
        found += (_Grant(action, resource, conditions) for action in actions for resource in resources)
    return found


def _in_words(grants: list[_Grant], hides_resources: bool) -> list[str]:
    actions: dict[str, set[str]] = defaultdict(set)
    for grant in grants:
        resource = SECRET if hides_resources and grant.resource != "*" else grant.resource
        actions[f"{resource}{' (under a condition)' if grant.conditions else ''}"].add(grant.action)
    return [f"{', '.join(sorted(names))} on {resource}" for resource, names in actions.items()]


def widened(changes: list[Step], edit: Edit) -> Iterator[Finding]:
    """A policy is created only with a new node's role, which has no before."""
    for step in sorted(changes, key=lambda step: step.name):  # the engine's order varies
        if (
            step.type != _POLICY
            or step.op not in ("update", "replace")
            or "policy" not in step.changed_inputs
        ):
            continue
        is_ours = step.component in ("DurableNode", "WorkerPool")
        role = f"{step.parent_name}-role" if is_ours else step.name
        before, after = _grants(step.old_state), _grants(step.new_state)
        if before is None or after is None:
            yield maybe_weaker(role, "This IAM role may be widened: the report cannot read its policy.")
        elif gained := [new for new in after if not any(old.covers(new) for old in before)]:
            details = _in_words(gained, edit.hides(*_IN_RESOURCES))
            yield weaker(role, "This IAM role is widened, and gains these actions.", details)
