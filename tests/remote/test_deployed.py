"""What one run remembers for the next."""

import pytest

from sternpost.config.load import load
from sternpost.deployed import Deployed, successor

from ..config.samples import GONE, HOSTS, edited

DAY = 86400
NOW = 20000 * DAY


def after(before, days, edits=None):
    loaded = load(edited(HOSTS, edits or {}), "test")
    return successor(before, loaded.stack, loaded.normalized, NOW + days * DAY)


FIRST = after(Deployed(), 0)


def test_nothing_changes_until_something_is_due():
    assert after(FIRST, 274) == FIRST


@pytest.mark.parametrize(
    ("days", "edits", "lifetime"),
    [(275, {}, 365), (900, {}, 365), (1, {"pki.validityDays": 100}, 100)],
)
def test_leaves_are_issued_again(days, edits, lifetime):
    record = after(FIRST, days, edits)
    assert (record.issued_at, record.expires_at) == (NOW + days * DAY, NOW + (days + lifetime) * DAY)


@pytest.mark.parametrize(
    ("key", "value", "is_new"),
    [("generation", 2, True), ("host", "192.0.2.99", True), ("offline", True, True), ("labels", {}, False)],
)
def test_a_worker_gets_a_new_ticket_when_it_may_have_to_join(key, value, is_new):
    record = after(FIRST, 1, {f"kubernetes.workers.w-1.{key}": value})
    assert (record.join_tickets != FIRST.join_tickets) is is_new


def test_a_removed_host_is_remembered_until_it_returns():
    edits = {"kubernetes.workers.w-1": GONE}
    removed = after(FIRST, 1, edits)
    assert (removed.former_hosts, removed.join_tickets) == ({"w-1": {"host": "192.0.2.31"}}, {})
    assert after(removed, 2, edits) == removed
    assert after(removed, 2).former_hosts == {}
