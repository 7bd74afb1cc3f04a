"""The pure decisions on Kubernetes nodes."""

import pytest

from sternpost.agent.kube import control_plane, node_objects
from sternpost.protocol import rules
from sternpost.protocol.errors import FinalError
from sternpost.protocol.kubernetes import CONTROL_PLANE_ROLE

from ..render.specs import node_spec

CA = "sha256:ours"


def move(mark, *, joined=False, half_done=False, objects=True, api=False, may_init=False):
    return control_plane.decide(control_plane.Facts(joined, half_done, mark, objects, api), CA, may_init)


@pytest.mark.parametrize(
    ("mark", "facts", "expected"),
    [
        (None, {"objects": False, "may_init": True}, "init"),
        (None, {"objects": False}, "wait"),
        (f"begun {CA}", {"may_init": True, "half_done": True}, "init"),
        (f"begun {CA}", {"api": True}, "wait"),
        (CA, {"api": True}, "join"),
        (CA, {"api": True, "may_init": True}, "join"),
        (CA, {"may_init": True}, "revive"),
        (CA, {"api": True, "half_done": True}, "revive"),
        (CA, {"joined": True, "may_init": True}, "repair"),
    ],
)
def test_init_join_or_revive(mark, facts, expected):
    assert move(mark, **facts) == expected


@pytest.mark.parametrize(
    ("mark", "facts", "why"),
    [
        (None, {}, "did not create"),
        ("sha256:theirs", {}, "another CA"),
        ("begun sha256:theirs", {}, "another CA"),
        (None, {"objects": False, "joined": True}, "restore a backup"),
    ],
)
def test_a_control_plane_refuses_the_wrong_etcd(mark, facts, why):
    with pytest.raises(FinalError, match=why):
        move(mark, may_init=True, **facts)


def taint(key, value=""):
    return {"key": key, "value": value, "effect": "NoSchedule"}


def dressed(found, labels, taints):
    """The Node after the API server has merged the patch."""
    patch = node_objects.labels_and_taints_patch(found, labels, taints)
    assert patch["metadata"]["resourceVersion"] == "7"
    merged = found["metadata"]["labels"] | patch["metadata"]["labels"]
    kept = {key: value for key, value in merged.items() if value is not None}
    after = {"metadata": patch["metadata"] | {"labels": kept}, "spec": patch["spec"]}
    assert node_objects.labels_and_taints_patch(after, labels, taints) is None
    return after


def fresh(*taints):
    return {"metadata": {"resourceVersion": "7", "labels": {"theirs": "1"}}, "spec": {"taints": list(taints)}}


def test_labels_and_taints_come_change_and_go_and_other_peoples_stay():
    found = fresh(taint("theirs", "1"))
    for value in ("a", "b"):
        found = dressed(found, {"ours": value}, [taint("ours", value)])
        assert found["metadata"]["labels"] == {"theirs": "1", "ours": value}
        assert found["spec"]["taints"] == [taint("theirs", "1"), taint("ours", value)]
    found = dressed(found, {}, [])
    assert (found["metadata"]["labels"], found["spec"]["taints"]) == ({"theirs": "1"}, [taint("theirs", "1")])


def test_no_schedule_toggles_repeatably_also_against_kubeadms_own_taint():
    found = fresh({"key": CONTROL_PLANE_ROLE, "effect": "NoSchedule"})
    for keys in ([], [CONTROL_PLANE_ROLE]) * 2:
        found = dressed(found, {}, list(map(taint, keys)))
        assert [one["key"] for one in found["spec"]["taints"]] == keys


def test_a_label_that_somebody_removed_comes_back():
    found = dressed(fresh(), {"ours": "a"}, [])
    del found["metadata"]["labels"]["ours"]
    assert dressed(found, {"ours": "a"}, [])["metadata"]["labels"]["ours"] == "a"


@pytest.mark.parametrize(
    ("edit", "drains"),
    [
        ({"kubernetes.version": "1.37.5"}, False),
        ({"kubernetes.kubelet.maxPods": 50}, False),
        ({"kubernetes.versions.cniPlugins": "1.8.0"}, False),
        ({"kubernetes.version": "1.36.0"}, True),
        ({"kubernetes.versions.containerd": "2.1.0"}, True),
        ({"kubernetes.versions.runc": "1.3.0"}, True),
    ],
)
def test_which_changes_drain_a_node(edit, drains):
    assert rules.needs_drain(node_spec("w-1"), node_spec("w-1", edit)) is drains
