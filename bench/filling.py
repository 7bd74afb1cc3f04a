"""A large database, and a member's log beside it, from an etcd that never syncs."""

import base64
import contextlib
import http.client
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

from lab import network
from lab.layout import RUN
from lab.processes import wait_until
from lab.supplies import releases
from sternpost.render.etcd import LOG_ENTRIES

_ADDRESS, _PEER = "127.0.0.1:2379", "http://127.0.0.1:2380"
BYTES_PER_VALUE = 12_288  # three pages


def _value() -> bytes:
    """11 KB that compress to a fifth."""
    return os.urandom(2000).hex().encode() + bytes(7000)


class Filling:
    def __init__(self, data: Path) -> None:
        self._data, self._keys = data, 0
        self._connection = http.client.HTTPConnection(_ADDRESS)

    def _put(self, count: int) -> None:
        """As one entry of the log."""
        puts = []
        for number in range(self._keys, self._keys + count):
            parts = {"key": f"/filled/{number:09}".encode(), "value": _value()}
            puts.append(
                {"request_put": {name: base64.b64encode(one).decode() for name, one in parts.items()}}
            )
        self._keys += count
        self._connection.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
        if b"succeeded" not in (answer := self._connection.getresponse().read()):
            raise RuntimeError(f"etcd took no more: {answer!r}")

    def grow_to(self, size: int) -> None:
        while self._keys * BYTES_PER_VALUE < size:
            self._put(10)

    def lengthen_log(self) -> None:
        """To just under its longest, with one value in each entry."""
        before = set(self._data.glob("member/snap/*.snap"))
        while set(self._data.glob("member/snap/*.snap")) <= before:
            for _ in range(50):
                self._put(1)
        for _ in range(LOG_ENTRIES - 300):
            self._put(1)

    def save(self, snapshot: Path) -> None:
        subprocess.run(_etcdctl("snapshot", "save", str(snapshot)), capture_output=True, check=True)


def _etcdctl(*arguments: str) -> list[str]:
    return [str(releases.etcd().programs() / "etcdctl"), f"--endpoints=http://{_ADDRESS}", *arguments]


@contextlib.contextmanager
def filling(data: Path) -> Iterator[Filling]:
    flags = [f"--data-dir={data}", f"--quota-backend-bytes={1 << 40}", f"--snapshot-count={LOG_ENTRIES}"]
    # Not the default address, which a scratch etcd gives to the member that it adds.
    flags += [f"--initial-advertise-peer-urls={_PEER}", f"--initial-cluster=default={_PEER}"]
    command = [str(releases.etcd().programs() / "etcd"), *flags, "--unsafe-no-fsync"]
    with (
        network.entered(),
        (RUN / "filling.log").open("w") as log,
        subprocess.Popen(command, stderr=log) as etcd,
    ):
        try:
            wait_until("etcd", lambda: not subprocess.run(_etcdctl("get", "/"), stderr=log).returncode)
            yield Filling(data)
        finally:
            etcd.kill()
