"""Which hosts are refused before anything on them changes."""

import pytest

from sternpost.remote.preflight import objection

GOOD = {
    "root": "yes",
    "python": "3.11",
    "machine": "Linux x86_64",
    "systemd": "yes",
    "addresses": "127.0.0.1 192.0.2.11 ",
    "owner": "",
}


@pytest.mark.parametrize(
    ("facts", "why"),
    [
        ({}, None),
        ({"python": "3.13", "machine": "Linux aarch64"}, None),
        ({"owner": "abc prod", "kubernetes": "yes", "etcd": "yes"}, None),
        ({"addresses": ""}, None),
        ({"root": None}, "give admin passwordless sudo"),
        ({"python": ""}, "no python3"),
        ({"python": "3.9"}, "its Python is 3.9"),
        ({"machine": "Linux riscv64"}, "is Linux riscv64"),
        ({"systemd": None}, "needs Linux with systemd"),
        ({"owner": "def staging"}, "another cluster (staging)"),
        ({"kubernetes": "yes"}, "runs kubernetes that sternpost did not install"),
        ({"etcd": "yes"}, "runs etcd that sternpost did not install"),
        ({"addresses": "192.0.2.110 "}, "no address 192.0.2.11;"),
    ],
)
def test_objections(facts, why):
    seen = {name: value for name, value in (GOOD | facts).items() if value is not None}
    said = objection(seen, "admin", "abc", "192.0.2.11")
    assert why in said if why else said is None
