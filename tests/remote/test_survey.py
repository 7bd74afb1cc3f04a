"""When `sternpost status` says that someone is needed."""

import pytest

from sternpost.remote.login import Login
from sternpost.remote.stack import Deployment
from sternpost.remote.survey import summarise

from ..config.samples import GONE, edited

DAY = 86400
NOW = 1000 * DAY
SETTINGS = {"etcd": {"version": "3.7.4"}, "kubernetes": {"version": "1.37.4"}}
DEPLOYMENT = Deployment(
    "abc", {name: Login(name) for name in "ab"}, {"cp": Login("cp")}, {}, {}, ["cp"], {}, SETTINGS
)


def member(name, index, backup_age):
    etcd = {"member_id": name, "leader": "a", "is_learner": False, "cluster_id": "c1", "index": index}
    return {
        "etcd": etcd | {"version": "3.7.4", "errors": []},
        "answer": {"state": "holding", "epoch": 1, "waiting": ""},
        "backups": {
            "interval": 900,
            "newest": {
                "taken_at": NOW - backup_age,
                "epoch": 1,
                "revision": index,
                "signed": True,
                "rank": [1, index],
            },
            "test": {"name": "x.db", "at": NOW - backup_age, "error": ""},
        },
        "expiries": {"peer": NOW + 200 * DAY},
        "cluster": {"lock": [], "recoveries": []},
        "roles": {"etcd": {"drifted": []}},
    }


HEALTHY = {
    "a": member("a", 50, 60),
    "b": member("b", 47, 3 * DAY),
    "cp": {"api": "1.37.4", "nodes": [{"node": "cp", "name": "cp", "ready": True, "version": "1.37.4"}]},
}


def test_a_healthy_cluster_needs_nobody():
    summary = summarise(DEPLOYMENT, HEALTHY, NOW)
    assert summary["problems"] == []
    assert [(one["role"], one["lag"]) for one in summary["members"]] == [("leader", 0), ("follower", 3)]


@pytest.mark.parametrize(
    ("edits", "problem"),
    [
        ({"b.etcd.leader": ""}, "b has no leader"),
        ({"b.etcd.is_learner": True}, "b is learner"),
        ({"b.etcd": GONE, "b.answer.waiting": "no answer from c"}, "b is down: no answer from c"),
        ({"b.answer": GONE}, "its agent does not answer"),
        ({"b.etcd.version": "3.6.5"}, "b runs etcd 3.6.5, not 3.7.4"),
        ({"b.etcd.cluster_id": "c2"}, "not all in one cluster"),
        ({"a.etcd.errors": ["alarm:NOSPACE"], "b.etcd.errors": ["alarm:NOSPACE"]}, "NOSPACE"),
        ({"a.cluster": GONE, "b.cluster": GONE}, "no host could read the lock"),
        ({"cp.api": GONE, "cp.errors.api": "refused"}, "on cp does not serve: refused"),
        ({"cp.api": "1.36.0"}, "is 1.36.0, not 1.37.4"),
        ({"cp.nodes.0.ready": False}, "cp is not Ready"),
        ({"cp.nodes": []}, "no Node is known for cp"),
        ({"a.backups.newest.taken_at": NOW - 3600}, "60 min old"),
        ({"a.backups.newest": None, "b.backups.newest": None}, "there is no backup"),
        ({"b.backups": GONE, "b.errors.backups": "denied"}, "cannot be listed: denied"),
        ({"a.backups.test.error": "cut"}, "x.db failed its test: cut"),
        ({"a.backups.test": None}, "no backup was tested"),
        ({"a.backups.newest.taken_at": NOW + 600}, "backup is dated 10 min in the future"),
        ({"b.backups.test.at": NOW + 600}, "test of a backup is dated 10 min in the future"),
        ({"a.backups.newest.signed": False, "b.backups.newest": None}, "unsigned"),
        (
            {"a.backups.newest.signed": GONE, "a.backups.newest.rank": GONE, "b.backups.newest": None},
            "unsigned",
        ),
        ({"b.backups.warning": "the store is full"}, "backups of b: the store is full"),
        ({"a.answer.hashes": "differ", "b.answer.hashes": "differ"}, "data differs"),
        ({"b.answer.commands": ["sternpost restore"]}, "cannot recover by itself"),
        ({"b.roles.etcd.drifted": ["/etc/x"]}, "b has drifted (/etc/x)"),
        ({"b.expiries.peer": NOW + 9 * DAY}, "peer on b expires in 9 days; upkeep should have"),
        (
            {"b.expiries": {"/pki/peer.crt": NOW + 9 * DAY}},
            "peer.crt on b expires in 9 days; run `pulumi up`",
        ),
        ({"b.expiries": {"/pki/ca.crt": NOW + 9 * DAY}}, "ca.crt on b expires in 9 days; it is a CA"),
        ({"b.answer.waiting": "there is no source"}, "b is follower: there is no source"),
        (
            {"a.cluster.lock": [{"holder": "cp", "purpose": "reboot", "since": NOW - DAY}]},
            "cp holds the lock",
        ),
    ],
)
def test_each_fault_is_one_problem(edits, problem):
    [found] = summarise(DEPLOYMENT, edited(HEALTHY, edits), NOW)["problems"]
    assert problem in found


@pytest.mark.parametrize(
    "edits",
    [
        {"b.backups.newest.taken_at": NOW},
        {"b.backups.newest.signed": False, "b.backups.newest.rank": [9, 9]},
        {"b.backups.newest": {"taken_at": NOW, "epoch": 9, "revision": 9}},
        {"a.backups.newest.taken_at": NOW + 200},
    ],
)
def test_the_newest_backup_is_the_signed_one_of_the_highest_rank(edits):
    summary = summarise(DEPLOYMENT, edited(HEALTHY, edits), NOW)
    assert (summary["backup"]["revision"], summary["problems"]) == (50, [])


def test_dead_hosts_are_all_named():
    problems = summarise(DEPLOYMENT, {name: {"unreachable": "timed out"} for name in HEALTHY}, NOW)[
        "problems"
    ]
    assert {f"{name} cannot be reached: timed out" for name in HEALTHY} <= set(problems)
