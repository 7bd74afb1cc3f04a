"""What etcd, kubeadm, containerd and pulumi-command accept at versions that the lab cannot run."""

import tomllib

import pytest
import yaml
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sternpost.config.load import load
from sternpost.render import etcd, kubeadm
from tests.config.samples import CLOUD, HOSTS, edited, mistakes
from tests.render.specs import node_spec

# Those that we may use, of the flags in server/embed/config.go of etcd v3.7.1. v3.6 has them too.
ETCD_FLAGS = {
    *("name", "data-dir", "quota-backend-bytes", "auto-compaction-mode", "auto-compaction-retention"),
    *("listen-client-urls", "listen-peer-urls", "listen-metrics-urls"),
    *("advertise-client-urls", "initial-advertise-peer-urls"),
    *("cert-file", "key-file", "trusted-ca-file", "client-cert-auth"),
    *("peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "peer-client-cert-auth"),
    "watch-progress-notify-interval",
}


def stack(edits):
    return load(edited(HOSTS, edits), "test").stack


@pytest.mark.parametrize("version", ["3.6.14", "3.7.4"])
def test_etcd_after_3_5_gets_only_flags_that_it_has(version):
    settings = stack({"etcd.version": version, "etcd.extraArgs": {}}).etcd
    flags = dict(flag.removeprefix("--").split("=", 1) for flag in etcd.flags(settings, "a", "192.0.2.1"))
    assert flags.keys() <= ETCD_FLAGS


@pytest.mark.parametrize("version", ["3.5.30", "3.6.14", "3.7.4"])
def test_etcds_own_check_for_corruption_stays_off(version):
    """It blames whichever member starts, so one rotten copy would turn the healthy ones away."""
    settings = stack({"etcd.version": version, "etcd.extraArgs": {}}).etcd
    assert not [flag for flag in etcd.flags(settings, "a", "192.0.2.1") if "corrupt" in flag.lower()]


def cluster_configuration(edits):
    text = kubeadm.cluster_documents("test", stack(edits).kubernetes, "192.0.2.10:6443", [])
    return next(yaml.safe_load_all(text))


def test_kubeadm_gets_v1beta4():
    """CHANGELOG-1.37.md of kubernetes/kubernetes: v1beta3 is gone, and v1 cannot be used yet."""
    assert cluster_configuration({})["apiVersion"] == "kubeadm.k8s.io/v1beta4"


@pytest.mark.parametrize(
    ("arguments", "disabled"),
    [
        ([], []),
        (["--skip-phases=mark-control-plane"], []),
        (["--skip-phases=addon/kube-proxy"], ["proxy"]),
        (["--v=2", "--skip-phases", "preflight,addon/coredns"], ["dns"]),
        (["--skip-phases=addon"], ["dns", "proxy"]),
    ],
)
def test_an_addon_that_init_skips_stays_out_of_upgrades(arguments, disabled):
    """kubernetes/kubernetes#129418: an upgrade looks at `disabled` in the stored ClusterConfiguration."""
    found = cluster_configuration({"kubernetes.extraArgs.init": arguments})
    assert [field for field in ("dns", "proxy") if found.get(field) == {"disabled": True}] == disabled


def test_the_flag_that_kubelet_1_35_lost_is_refused_from_then_on():
    """CHANGELOG-1.35.md of kubernetes/kubernetes. kubelet does not start with an unknown flag."""
    flag = {"kubernetes.extraArgs.kubelet": {"pod-infra-container-image": "example.com/pause:1"}}
    assert stack(flag | {"kubernetes.version": "1.34.3"})
    [mistake] = mistakes(edited(HOSTS, flag | {"kubernetes.version": "1.35.0"}))
    assert "does not exist in kubernetes.version 1.35.0" in str(mistake)


@pytest.mark.parametrize(
    ("version", "fails", "count"), [("1.34.3", False, 0), ("1.35.0", False, 1), ("1.35.0", True, 0)]
)
def test_allowing_cgroup_v1_in_kubelet_gets_a_warning_from_1_35_on(version, fails, count):
    """CHANGELOG-1.35.md: SystemVerification fails in init, join and upgrade, whatever kubelet is told."""
    edits = {"kubernetes.version": version, "kubernetes.kubelet": {"failCgroupV1": fails}}
    warnings = load(edited(HOSTS, edits), "test").warnings
    assert sum("cgroup v2" in warning for warning in warnings) == count


@pytest.mark.parametrize(("left_out", "count"), [("", 0), ("upgrade", 1)])
def test_the_warning_of_cgroup_v1_ends_when_every_kubeadm_command_is_told(left_out, count):
    commands = {"init", "join", "controlPlaneJoin", "upgrade"} - {left_out}
    edits = {
        "kubernetes.kubelet": {"failCgroupV1": False},
        "kubernetes.extraArgs": {one: ["--ignore-preflight-errors=SystemVerification"] for one in commands},
    }
    assert len(load(edited(HOSTS, edits), "test").warnings) == count


@pytest.mark.parametrize(("kubelet", "count"), [({}, 1), ({"serverTLSBootstrap": False}, 0)])
def test_a_worker_that_is_the_endpoint_gets_a_warning(kubelet, count):
    """kubeadm's CA signs both, so that worker's serving certificate would pass for the API server's."""
    edits = {"kubernetes.endpoint": "192.0.2.31", "kubernetes.kubelet": kubelet}
    warnings = load(edited(HOSTS, edits), "test").warnings
    assert ["address of the API" in warning for warning in warnings] == [True] * count


@pytest.mark.parametrize(
    ("name", "covers"),
    [("*.ec2.internal", True), ("*.eu-west-1.compute.internal", True), ("*.compute.internal", False)],
)
def test_a_wildcard_over_the_names_of_a_pool_gets_one_too(name, covers):
    loaded = load(edited(CLOUD, {"kubernetes.certSans": [name]}), "test")
    assert any("address of the API" in warning for warning in loaded.warnings) == covers
    assert loaded.stack.kubernetes.certifies_kubelets != covers


def containerd_file(path, edits):
    return tomllib.loads(node_spec("w-1", edits).files[path].content)


def test_containerd_finds_its_settings_under_the_names_of_version_3():
    """internal/cri/config of containerd v2.3.4."""
    config = containerd_file("/etc/containerd/config.toml", {})
    images, runtime = (config["plugins"][f"io.containerd.cri.v1.{name}"] for name in ("images", "runtime"))
    assert config["version"] == 3
    assert runtime["containerd"]["runtimes"]["runc"]["options"]["SystemdCgroup"] is True
    # One folder: server/images/image_pull.go hands it to the transfer service unsplit.
    assert images["registry"]["config_path"] == "/etc/containerd/certs.d"


@pytest.mark.parametrize(
    ("url", "is_whole_path"),
    [
        ("https://mirror.example.com", False),
        ("https://mirror.example.com/repository/docker", False),
        ("https://mirror.example.com/v2/docker-hub", True),
    ],
)
def test_containerd_appends_v2_only_to_a_mirror_without_it(url, is_whole_path):
    """parseHostConfig in core/remotes/docker/config/hosts.go, for `server` and for each host."""
    path = "/etc/containerd/certs.d/docker.io/hosts.toml"
    hosts = containerd_file(path, {"mirrors.registries": {"docker.io": url}})
    assert hosts["server"] == url
    assert [one.get("override_path", False) for one in (hosts, hosts["host"][url])] == [is_whole_path] * 2


def test_an_rsa_host_key_is_refused():
    """remote/connection.go of pulumi-command v1.2.1 offers only the key's type, and ssh-rsa means SHA-1."""
    key = rsa.generate_private_key(65537, 2048).public_key()
    line = key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    [mistake] = mistakes(edited(HOSTS, {"etcd.members.etcd-a.hostKey": line}))
    assert "give the host's Ed25519 or ECDSA key" in str(mistake)
