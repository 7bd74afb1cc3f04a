"""Add-ons are removed before those that they depend on, whose kinds may go with them."""

from sternpost.agent.kube import addons, api


def test_the_order_of_removal(around):
    names = ["chart", "objects", "pod-network", "z-kept"]
    api.note("addons", dict.fromkeys(names, '{"is_chart": true, "namespace": "x", "objects": []}'))
    addons.record_order("objects", ["chart", "z-kept"])
    addons.prune(["z-kept"])
    assert [words[2] for words in around.ran("helm uninstall")] == ["objects", "chart", "pod-network"]
    assert (list(addons.recorded()), api.notes("addon-order")) == (["z-kept"], {})
