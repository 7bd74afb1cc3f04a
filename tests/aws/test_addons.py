import pytest

from sternpost.config.aws import Aws
from sternpost.render.aws.addons import presets


def addons(version="1.37.4", **settings):
    return presets(Aws.model_validate(settings), "prod", "eu-west-1", version)


def test_presets_are_off_by_default():
    assert addons() == {}


def test_a_users_values_are_merged_over_ours():
    driver = addons(
        ebsCsiDriver={"enabled": True, "values": {"controller": {"replicaCount": 3, "tolerations": []}}}
    )
    controller = driver["aws-ebs-csi-driver"].values["controller"]
    assert (controller["replicaCount"], controller["tolerations"], controller["region"]) == (
        3,
        [],
        "eu-west-1",
    )


@pytest.mark.parametrize(("version", "tag"), [("1.36.2", "v1.36.1"), ("1.38.0", "v1.37.1")])
def test_the_controller_follows_kubernetes_as_far_as_it_is_known(version, tag):
    controller = addons(version, cloudController={"enabled": True})["aws-cloud-controller-manager"]
    assert controller.values["image"]["tag"] == tag


def test_a_preset_can_come_from_a_mirror():
    mirrored = {"enabled": True, "repository": "https://charts.example.com/aws"}
    found = addons(cloudController=mirrored, ebsCsiDriver=mirrored)
    assert [one.repository for one in found.values()] == ["https://charts.example.com/aws"] * 2
