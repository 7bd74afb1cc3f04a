"""Cross-checks: what no single key shows to be wrong.

Each check is small and stands alone, because it ends at the first value that is encrypted or was refused.
"""

import contextlib
from collections.abc import Callable, Iterable

from ..base import UnknownValue
from ..mistakes import Finding
from ..stack import Stack
from . import advice, aws, etcd, flags, kubernetes, nodes, passed_on, pki, tested

Check = Callable[[Stack], Iterable[Finding]]


def _findings(checks: Iterable[Check], stack: Stack) -> list[Finding]:
    found = []
    for check in checks:
        with contextlib.suppress(UnknownValue):
            for finding in check(stack):
                found.append(finding)
    return found


def run(stack: Stack, provider_region: object) -> tuple[list[Finding], list[Finding]]:
    """The mistakes and the warnings."""
    checks: list[Check] = [
        *nodes.CHECKS,
        *etcd.CHECKS,
        *kubernetes.CHECKS,
        *flags.CHECKS,
        *pki.CHECKS,
        *aws.CHECKS,
    ]
    checks.append(lambda stack: aws.one_region(stack, provider_region))
    return _findings(checks, stack), _findings([*advice.CHECKS, *passed_on.CHECKS, *tested.CHECKS], stack)
