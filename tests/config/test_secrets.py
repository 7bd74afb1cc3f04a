"""Secrets are accepted anywhere and shown nowhere."""

import json

import pytest
import yaml

from sternpost.config.load import ConfigError, load, load_file, load_program_config
from sternpost.config.mistakes import value_at
from sternpost.config.secrets import leaves
from tests.config.samples import CA, CLOUD, HOSTS, SECURE, SSH_KEY, edited, from_engine, mistakes

FLAG = "kubernetes.extraArgs.apiServer.--oidc-client-id"


def both_readings(tmp_path, base, secrets):
    """The stack file with `secrets` encrypted, and a function that loads it as the program does."""
    path = tmp_path / "Pulumi.test.yaml"
    path.write_text(yaml.safe_dump({"config": edited(base, dict.fromkeys(secrets, SECURE))}))
    blocks = [f"sternpost:{key.split('.')[0]}" for key in secrets]
    values = from_engine(edited(base, secrets))
    return path, lambda file=path: load_program_config(values, blocks, "sternpost", "test", file)


@pytest.mark.parametrize("base", [HOSTS, CLOUD], ids=["hosts", "aws"])
def test_any_value_or_block_may_be_encrypted(base):
    keys = {key[:length] for key, _ in leaves(base) for length in range(1, len(key) + 1)}
    for key in keys - {("aws:region",)}:
        assert value_at(load(edited(base, {key: SECURE}), "test").normalized, key) == "[secret]"
    assert load(base | {"aws:region": SECURE}, "test").normalized["name"] == "test"


def test_the_stack_file_says_exactly_what_is_secret(tmp_path):
    secrets = {
        FLAG: " hunter2\n",
        "ssh.privateKey": SSH_KEY,
        "etcd.members.etcd-a.host": "192.0.2.77",
        "ssh.port": "2201",
    }
    path, program = both_readings(tmp_path, HOSTS, secrets)
    loaded = program()
    assert loaded.stack.kubernetes.extra_args.api_server["oidc-client-id"] == "hunter2"
    assert loaded.secret_values == ["192.0.2.77", "2201", "hunter2"]
    assert loaded.secret_paths == [
        ("etcd", "members", "etcd-a", "address"),
        ("etcd", "members", "etcd-a", "host"),
        ("kubernetes", "extraArgs", "apiServer", "oidc-client-id"),
        ("ssh", "port"),
        ("ssh", "privateKey"),
    ]
    assert not any(secret in repr(loaded) for secret in [*loaded.secret_values, "PRIVATE"])
    assert loaded.normalized == load_file(path).normalized


def test_with_no_stack_file_free_form_text_in_a_secret_block_is_secret(tmp_path):
    addon = {
        "chart": "oci://r/c",
        "version": "1.0.0",
        "values": {"db": {"password": "hunter2", "replicas": 2}},
    }
    base = edited(HOSTS, {"kubernetes.addons.a": addon, "kubernetes.containerd": ""})
    loaded = both_readings(tmp_path, base, {FLAG: "client"})[1](None)
    assert loaded.secret_values == ["client", "hunter2"]
    assert loaded.normalized["kubernetes"]["version"] == "1.37.4"
    assert loaded.normalized["etcd"]["extraArgs"] == {"election-timeout": "2000"}


def test_a_whole_block_may_be_one_secret(tmp_path):
    path, program = both_readings(tmp_path, HOSTS, {"mirrors": {"github": "https://hidden.example.com/"}})
    assert program().secret_values == ["https://hidden.example.com"]
    assert program().normalized == load_file(path).normalized


@pytest.mark.parametrize("with_file", [True, False])
@pytest.mark.parametrize(
    ("key", "secret"),
    [
        (FLAG, "hunter2\nx"),
        ("ssh.port", "hunter2"),
        ("kubernetes.containerd", "[hunter2]\n[hunter2]"),
        ("etcd.extraArgs.name", "hunter2"),
        ("etcd.members.etcd-a.host", "hunter2"),
        ("etcd.members.etcd-a.host", "10.96.7.7"),
    ],
)
def test_a_wrong_secret_is_not_shown(tmp_path, with_file, key, secret):
    path, program = both_readings(tmp_path, HOSTS, {key: secret})
    with pytest.raises(ConfigError, match=r"\[secret\]") as error:
        program(path if with_file else None)
    assert "hunter2" not in str(error.value) and "10.96.7.7" not in str(error.value)
    assert error.value.__context__ is None


@pytest.mark.parametrize(
    "edits",
    [
        {"ssh.privatKey": "hunter2"},
        {"ssh.privateKey": "hunter2"},
        {"pki.etcdCa": "hunter2"},
        {"proxy.url": "me:hunter2@proxy"},
        {"mirrors.github": "ftp://me:hunter2@mirror"},
        {"pki.etcdCa": CA | {"cert": CA["key"].replace("\n", "\nhunter2", 1)}},
    ],
)
def test_nor_is_one_that_was_left_unencrypted(edits):
    assert "hunter2" not in str(mistakes(edited(HOSTS, edits)))


def test_normalized_holds_no_key_and_no_password():
    config = edited(HOSTS, {"pki.etcdCa": CA, "mirrors.helm": "https://me:hunter2@mirror"})
    loaded = load(config, "test")
    assert loaded.normalized["pki"]["etcdCa"]["cert"].startswith("sha256:")
    assert "hunter2" not in json.dumps(loaded.normalized) and "BEGIN" not in json.dumps(loaded.normalized)
    assert loaded.secret_values == ["https://me:hunter2@mirror"]
