"""A member is restarted, defragmented or removed only behind its gate and the lock."""

from types import SimpleNamespace

import pytest

from sternpost.agent import downloads, install, paths, state
from sternpost.agent.etcd import disk, membership, steps, upkeep
from sternpost.agent.system import StepError

from ..render.specs import member_spec
from .surroundings import A, B, C

RESTART = "systemctl restart etcd"


@pytest.fixture
def edited(machine, around, monkeypatch):
    """A member that runs, with a new flag staged. Gives a way to ask whether its unit has that flag."""
    monkeypatch.setattr(downloads, "executables", lambda _: [])
    before = machine.stage(member_spec())
    install.install(before)
    state.save_applied(before)
    machine.stage(member_spec({"etcd.extraArgs.log-level": "debug"}))
    return lambda: "log-level" in (paths.UNITS / "etcd.service").read_text()


def test_a_member_hands_the_leadership_over_and_restarts(around, edited):
    moved_first = []
    around.on(RESTART, lambda: moved_first.extend(around.called("maintenance/transfer-leadership")))
    steps.apply()
    assert (len(around.ran(RESTART)), moved_first, edited()) == (1, [A], True)
    assert not state.pending(state.staged("etcd")) and not around.lock_holders()


def test_no_member_restarts_while_another_is_down(around, edited):
    around.down.add(C)
    with pytest.raises(StepError, match="etcd-c is down"):
        steps.apply()
    assert not around.ran(RESTART) and not edited()


def test_no_member_restarts_while_another_host_has_the_lock(around, edited):
    around.occupy_lock()
    with pytest.raises(StepError, match="the cluster lock"):
        steps.apply()
    assert not around.ran(RESTART)


def test_a_member_that_does_not_come_back_is_rolled_back(around, edited):
    around.on(RESTART, lambda: around.down.add(A))
    around.on(RESTART, around.down.clear)
    with pytest.raises(StepError, match="was rolled back"):
        steps.apply()
    assert (len(around.ran(RESTART)), edited(), around.down) == (2, False, set())
    assert "etcd" in state.pending(state.staged("etcd"))


@pytest.fixture
def fragmented(machine, around, monkeypatch):
    machine.stage(member_spec())
    monkeypatch.setattr(disk, "read", lambda _: SimpleNamespace(state="holding"))
    around.sizes = {"dbSize": 900 << 20, "dbSizeInUse": 1 << 20}
    return lambda: around.called("maintenance/defragment")


def test_the_leader_is_defragmented_last(fragmented):
    upkeep.tend_database()
    assert fragmented() == [B, C, A]


@pytest.mark.parametrize("alarms", [[], ["alarm:NOSPACE"]])
def test_defragmentation_ends_when_a_member_goes_down(around, fragmented, alarms):
    around.alarms = alarms
    around.on("maintenance/defragment", lambda: around.down.add(B))
    with pytest.raises(StepError, match="etcd-b is down"):
        upkeep.tend_database()
    assert fragmented() == [B]


def test_nothing_is_defragmented_while_another_host_has_the_lock(around, fragmented):
    around.occupy_lock()
    with pytest.raises(StepError, match="the cluster lock"):
        upkeep.tend_database()
    assert fragmented() == []


@pytest.fixture
def shrunk(machine, around):
    """The spec once etcd-c is retired."""
    for address, name in around.members.items():
        machine.etcd.put(membership.ADMITTED + name, address)
    retired = {"etcd.members.etcd-c.retired": True, "etcd.members.etcd-d": {"host": "192.0.2.14"}}
    return machine.stage(member_spec(retired))


@pytest.mark.parametrize("down", [set(), {C}])
def test_a_retired_member_is_removed(around, shrunk, down):
    around.down = down
    membership.shrink(shrunk)
    assert list(around.members) == [A, B]


def test_no_member_is_removed_whose_vote_the_quorum_needs(around, shrunk):
    around.down.add(B)
    with pytest.raises(StepError, match="no healthy quorum"):
        membership.shrink(shrunk)
    assert C in around.members


def test_no_member_is_removed_while_another_host_has_the_lock(around, shrunk):
    around.occupy_lock()
    with pytest.raises(StepError, match="the cluster lock"):
        membership.shrink(shrunk)
    assert C in around.members
