"""Upkeep's drains that failed. Each is tried again later and later, while other nodes go first."""

import contextlib
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ...protocol.codec import decode, encode
from . import api, node_objects

_PREFIX = "/sternpost/blocked-drains/"
_FIRST_SECONDS, _LONGEST_SECONDS = 15, 3600
_AFTER_EVICTIONS_SECONDS = 900  # that attempt has disturbed pods, which a trial does not


@dataclass(frozen=True)
class Blocked:
    node: str
    why: str
    at: float
    seconds: float  # until the next attempt

    @property
    def is_due(self) -> bool:
        return not -_FIRST_SECONDS <= time.time() - self.at < self.seconds

    @property
    def is_news(self) -> bool:
        """Not at first: the pods of the node that rebooted before may still be starting."""
        return self.seconds > 2 * _FIRST_SECONDS

    def __str__(self) -> str:
        return f"the reboot of {self.node} waits, as it cannot be drained: {self.why}"


def everyone() -> dict[str, Blocked]:
    found = [decode(Blocked, json.loads(text)) for text in api.cluster_etcd().items(_PREFIX).values()]
    return {one.node: one for one in found}


def forget(node_name: str) -> None:
    api.cluster_etcd().delete(_PREFIX + node_name)


def _note(node_name: str, why: str, at_least: float) -> None:
    before = everyone().get(node_name)
    seconds = min(max(at_least, 2 * before.seconds if before else 0), _LONGEST_SECONDS)
    api.cluster_etcd().put(_PREFIX + node_name, encode(Blocked(node_name, why, time.time(), seconds)))


def may_try(node_name: str) -> bool:
    """Whether it is time for an attempt, and a trial that evicts nothing finds no obstacle."""
    if (before := everyone().get(node_name)) and not before.is_due:
        return False
    if obstacle := node_objects.obstacle_to_drain(node_name):
        _note(node_name, obstacle, _FIRST_SECONDS)
    return not obstacle


@contextlib.contextmanager
def attempt(node_name: str) -> Iterator[None]:
    try:
        yield
    except node_objects.DrainError as error:
        _note(node_name, str(error), _AFTER_EVICTIONS_SECONDS)
        raise
    forget(node_name)
