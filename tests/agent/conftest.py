import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from sternpost.agent import main, system  # noqa: F401 (it imports the modules whose paths must move)
from sternpost.agent.kube import api, reading

from .fakes import Machine
from .surroundings import Surroundings


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """The agent with its paths under a folder, with no programs, no network and a clock that only sleeps."""
    fake = Machine(tmp_path)
    for name, module in list(sys.modules.items()):
        if name.startswith("sternpost.agent."):
            for key, value in list(vars(module).items()):
                if isinstance(value, Path) and value.is_absolute():
                    monkeypatch.setattr(module, key, fake.path(value))
    monkeypatch.setattr(system, "subprocess", SimpleNamespace(run=fake.run, TimeoutExpired=TimeoutError))
    monkeypatch.setattr(system, "time", SimpleNamespace(monotonic=lambda: fake.now, sleep=fake.sleep))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("the agent used the network"))
    monkeypatch.setattr(api, "cluster_etcd", lambda: fake.etcd)
    monkeypatch.setattr(reading, "read", fake.read)
    return fake


@pytest.fixture
def around(machine, monkeypatch):
    """A healthy cluster around the `machine`, which a test can break at any moment."""
    return Surroundings(machine, monkeypatch)
