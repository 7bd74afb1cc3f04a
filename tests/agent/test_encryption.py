"""No key goes while etcd holds a Secret that needs it."""

from pathlib import Path

import pytest

from sternpost.agent import keys, staging, state
from sternpost.agent.kube import admin
from sternpost.protocol.errors import StepError
from sternpost.render.kubeadm import encryption, key_name

from ..render.specs import node_spec

OLD, NEW = key_name("old"), key_name("new")


def store(machine, key, numbers):
    for number in numbers:
        machine.etcd.put(f"/registry/secrets/default/{number:03}", f"k8s:enc:secretbox:v1:{key}:...")


def test_secrets_that_have_the_key_are_left_alone(machine):
    store(machine, NEW, range(3))
    machine.etcd.put("/registry/services/x", "plain")
    admin.encrypt_all_with(NEW)
    assert (machine.ran, machine.etcd.get(keys.IN_USE)) == ([], NEW)


def test_they_are_written_again_until_the_last_has_it(machine):
    store(machine, NEW, range(250))
    store(machine, OLD, stale := [100, 249])  # beyond the first page
    machine.on_replace = lambda: store(machine, NEW, [stale.pop(0)])
    admin.encrypt_all_with(NEW)
    assert (len(machine.calls("kubectl", "replace")), machine.etcd.get(keys.IN_USE)) == (2, NEW)


def test_the_old_key_is_dropped_only_after_the_last_secret_has_left_it(machine):
    spec = machine.stage(node_spec("cp-a"))
    both = dict.fromkeys(spec.secrets, "text") | {"encryption.yaml": encryption(["new", "old"])}
    dropped = both | {"encryption.yaml": encryption(["new"])}
    file = Path(spec.secrets["encryption.yaml"].path)
    staging.install_secrets(spec, both)
    state.save_applied(spec)
    machine.etcd.put(keys.IN_USE, OLD)
    store(machine, OLD, [1])

    with pytest.raises(StepError, match="every Secret to be under the new key"):
        staging.install_secrets(spec, dropped)
    assert (keys.encryption_keys(file.read_text()), machine.etcd.get(keys.IN_USE)) == ([NEW, OLD], OLD)

    machine.on_replace = lambda: store(machine, NEW, [1])
    staging.install_secrets(spec, dropped)
    assert (keys.encryption_keys(file.read_text()), machine.etcd.get(keys.IN_USE)) == ([NEW], NEW)
