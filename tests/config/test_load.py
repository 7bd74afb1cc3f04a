"""What loading promises about good configs, however they are written."""

import pytest

from sternpost.config.load import load, load_program_config
from tests.config.samples import CA, CLOUD, GONE, HOSTS, PUBLIC_KEY, SSH_KEY, edited, from_engine

A = "etcd.members.etcd-a"


@pytest.mark.parametrize(
    ("base", "key", "written", "clean"),
    [
        (HOSTS, "kubernetes.version", " v1.34.3 ", "1.34.3"),
        (HOSTS, "dataProtection", " false", False),
        (HOSTS, "etcd.backup.keepDaily", "3 ", 3),
        (HOSTS, "etcd.recovery", "manual ", "manual"),
        (HOSTS, "etcd.members.etcd-c.host", "ETCD-C.Example.com.", "etcd-c.example.com"),
        (HOSTS, "kubernetes.endpoint", "API.example.com", "api.example.com:6443"),
        (HOSTS, "kubernetes.endpoint", "https://192.0.2.10:443/", "192.0.2.10:443"),
        (HOSTS, "kubernetes.workers", None, {}),
        (
            HOSTS,
            "kubernetes.workers.w-1.labels",
            {"a ": True, "b": 101, "c": None},
            {"a": "true", "b": "101", "c": ""},
        ),
        (HOSTS, "etcd.extraArgs", {"--a": True, "b": 2000, "c": 0.5}, {"a": "true", "b": "2000", "c": "0.5"}),
        (HOSTS, "mirrors.github", "http://mirror:8080/github/", "http://mirror:8080/github"),
        (HOSTS, f"{A}.hostKey", f"{PUBLIC_KEY} root@a\r\n", PUBLIC_KEY),
        (HOSTS, f"{A}.hostKey", f"ssh-gateway {PUBLIC_KEY}", PUBLIC_KEY),
        (CLOUD, "aws.extraFiles./etc/motd.mode", 0o600, "0600"),
        (CLOUD, "aws.extraFiles./etc/motd.mode", 755, "0755"),
        (CLOUD, "aws.extraFiles./etc/motd.content", " as it is ", " as it is "),
        (CLOUD, "aws.accountId", 123456789012, "123456789012"),
        (CLOUD, "aws.adminCidrs", ["203.0.113.7"], ["203.0.113.7/32"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "AAAA" not in value else "",
)
def test_values_are_tidied(base, key, written, clean):
    value = load(edited(base, {key: written}), "test").normalized
    for part in key.split("."):
        value = value[part]
    assert value == clean


def test_keys_get_lf_ends_and_a_last_newline():
    ca = {name: text.replace("\n", " \r\n").strip() for name, text in CA.items()}
    config = edited(HOSTS, {"ssh.privateKey": SSH_KEY.replace("\n", "\r\n").strip(), "pki.etcdCa": ca})
    stack = load(config, "test").stack
    assert stack.ssh.private_key.get_secret_value() == SSH_KEY
    assert (stack.pki.etcd_ca.cert, stack.pki.etcd_ca.key.get_secret_value()) == (CA["cert"], CA["key"])


def test_aws_is_set_exactly_when_nodes_have_zones():
    assert load(HOSTS | {"aws:region": "eu-west-1"}, "test").stack.aws is None
    assert load(CLOUD, "test").stack.aws.region == "eu-west-1"


def test_every_existing_node_has_an_address():
    members = load(HOSTS, "test").stack.etcd.members
    assert [member.address for member in members.values()] == ["192.0.2.11", "192.0.2.12", "192.0.2.13"]


@pytest.mark.parametrize(
    "edits",
    [
        {
            "kubernetes.controlPlanes": {
                "etcd-a": {"host": "192.0.2.11"},
                "cp-b": {"host": "192.0.2.12", "port": 2222},
            }
        },
        {"etcd.members.etcd-d": {"host": "192.0.2.14", "retired": True}, f"{A}.offline": True},
        {A: {"host": "etcd-c.example.com", "port": 2201, "address": "192.0.2.11"}},
        {"etcd": {"externalEndpoints": ["https://192.0.2.5:2379"]}, "kubernetes": GONE},
        {"kubernetes": GONE, "etcd.version": "3.5.10", "etcd.extraArgs.experimental-x": 1},
        {"upkeep.intervalSeconds": 2, "etcd.recoveryGraceSeconds": 5, "etcd.quotaMib": 16},
        {
            "kubernetes.shutdownDelaySeconds": 0,
            "kubernetes.network": {"chart": "oci://r/c", "version": "v1.2.3"},
        },
        {"pulumi:tags": {"a": "b"}, "other:etcd": 1},
    ],
)
def test_unusual_stacks_are_accepted_and_normalize_for_good(edits):
    normalized = load(edited(HOSTS, edits), "test").normalized
    assert load(normalized, "other").normalized == normalized


@pytest.mark.parametrize(
    ("stack", "name"), [("Prod_EU.1", "prod-eu-1"), ("x" * 39 + "-y", "x" * 39), ("__", "sternpost")]
)
def test_the_name_comes_from_the_stack(stack, name):
    assert load(HOSTS, stack).stack.name == name


def test_the_order_of_keys_does_not_show():
    def backwards(tree):
        return {key: backwards(tree[key]) for key in reversed(tree)} if isinstance(tree, dict) else tree

    assert str(load(backwards(HOSTS), "test").normalized) == str(load(HOSTS, "test").normalized)


def test_the_program_reads_the_same_from_text_under_its_own_name():
    config = CLOUD | {"dataProtection": False}
    values = {key.replace("sternpost:", "mine:"): text for key, text in from_engine(config).items()}
    loaded = load_program_config(values | {"aws:profile": "x", "mine:proxy": ""}, [], "mine", "test")
    assert loaded.normalized == load(config, "test").normalized
