"""A wiped majority with a database of 2 GB, and the memory that a scratch etcd takes for it."""

import base64
import contextlib
import http.client
import json
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from lab import network, stacks
from lab.hosts import Host
from lab.layout import RUN
from lab.processes import wait_until
from lab.supplies import releases
from sternpost.protocol import paths

from . import clusters
from .measuring import Figures, pair, seconds

_BYTES = 2_000_000_000
_ORIGIN = "/var/lib/origin"
_SNAPSHOT = f"{_ORIGIN}/20260101T000000Z-manual-0-e1-r1.db"
_FILLED = "/var/lib/filled"
_REPLAY = f"""import pathlib, sys
sys.path.insert(0, "{paths.AGENT}/current")
from sternpost.agent.etcd import scratch
scratch.replay(pathlib.Path("{_FILLED}"))
"""


def _on(name: str, path: str) -> Path:
    return Host(name).disk / path.lstrip("/")


@contextlib.contextmanager
def _peak_of(process_name: str) -> Iterator[list[float]]:
    """In megabytes of its own. The pages of the database that it maps are the kernel's to take back."""
    peak, done = [0.0], threading.Event()

    def sample() -> None:
        while not done.wait(0.5):
            for folder in Path("/proc").glob("[0-9]*"):
                with contextlib.suppress(OSError, IndexError):
                    if (folder / "cmdline").read_bytes().startswith(process_name.encode()):
                        kibibytes = (folder / "status").read_text().partition("RssAnon:")[2].split()[0]
                        peak[0] = max(peak[0], int(kibibytes) * 1024 / 1e6)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()


def _fill() -> None:
    """Values of 11 KB that compress to a fifth. An etcd that never syncs takes them in a minute."""
    programs, data, url = releases.etcd().programs(), _on("etcd-a", _FILLED), "http://127.0.0.1:2379"
    flags = [f"--data-dir={data}", f"--quota-backend-bytes={2 * _BYTES}", "--unsafe-no-fsync"]
    etcdctl = [str(programs / "etcdctl"), f"--endpoints={url}"]

    def put(key: str) -> dict[str, object]:
        parts = {"key": key.encode(), "value": os.urandom(2000).hex().encode() + bytes(7000)}
        return {"request_put": {name: base64.b64encode(part).decode() for name, part in parts.items()}}

    with (
        network.entered(),
        (RUN / "filling.log").open("w") as log,
        subprocess.Popen(["filling-etcd", *flags], executable=programs / "etcd", stderr=log) as etcd,
    ):
        try:
            wait_until("etcd", lambda: not subprocess.run([*etcdctl, "get", "/"], stderr=log).returncode)
            connection = http.client.HTTPConnection(url.removeprefix("http://"))
            for batch in range(_BYTES // (100 * 12_288)):  # a value takes three pages
                puts = [put(f"/filled/{batch}/{number}") for number in range(100)]
                connection.request("POST", "/v3/kv/txn", json.dumps({"success": puts}))
                if b"succeeded" not in (answer := connection.getresponse().read()):
                    raise RuntimeError(f"etcd took no more: {answer!r}")
            save = [*etcdctl, "snapshot", "save", str(RUN / "filled.db")]
            subprocess.run(save, stdout=log, stderr=log, check=True)
        finally:
            etcd.kill()
    for name in stacks.MEMBERS:
        _on(name, _ORIGIN).mkdir(parents=True)
        os.link(RUN / "filled.db", _on(name, _SNAPSHOT))


def _wait_until_calm() -> None:
    """Each member has run its timer, so no backup or test of one is still to come."""

    def is_calm(name: str) -> bool:
        facts = Host(name).run(
            "systemctl show -p ActiveState -p ExecMainExitTimestampMonotonic sternpost-backup"
        )
        return "ActiveState=inactive" in facts and "Monotonic=0" not in facts

    wait_until("the backups to end", lambda: all(map(is_calm, stacks.MEMBERS)), 1200, pause=3)


def _ours() -> float:
    _wait_until_calm()
    first, survivor = Host("etcd-a"), Host("etcd-c")
    survivor.run(f"rm -rf {paths.ETCD_DISK}/set-aside")
    for host in (victims := (first, Host("etcd-b"))):
        host.kill()
    for host in victims:
        host.wipe()
        host.start()
    since = time.time()

    def said(host: Host, words: str) -> float:
        lines = host.run(f"journalctl -q -u sternpost-member -o short-unix --since @{since:.0f}").splitlines()
        return max((float(line.split()[0]) for line in lines if line.endswith(words)), default=0)

    def votes() -> bool:
        listed = first.run(clusters.etcdctl(clusters.OURS, "member list --write-out=json"), check=False)
        members = json.loads(listed or "{}").get("members", [])
        return sum(not one.get("isLearner") for one in members) == len(stacks.MEMBERS)

    wait_until("the end of the grace period", lambda: said(first, ": no quorum has data"), 120, pause=2)
    wait_until(
        "a first learner", lambda: any(said(one, "promoted to a voter") for one in victims), 1800, pause=2
    )
    wait_until("three voters", votes, 1800, pause=1)
    return time.time() - said(first, ": no quorum has data")


def _by_hand() -> float:
    _wait_until_calm()
    try:
        return seconds(lambda: clusters.start_stock(_SNAPSHOT))
    finally:
        clusters.remove_stock()


def rebuild() -> Figures:
    clusters.prepare(stacks.MEMBERS)
    with _peak_of("filling-etcd") as of_member:
        _fill()
    clusters.build(stacks.MEMBERS, restoreFrom={"directory": _ORIGIN})
    with _peak_of("scratch-etcd") as of_database:
        figures = pair("rebuild", _ours, _by_hand)
    with _peak_of("scratch-etcd") as of_log:
        Host("etcd-a").run("python3 -I -", stdin=_REPLAY, timeout=900)
    return figures | {
        "rebuild_database_megabytes": (RUN / "filled.db").stat().st_size / 1e6,
        "scratch_megabytes": of_database[0],
        "scratch_with_log_megabytes": of_log[0],
        "member_with_log_megabytes": of_member[0],
    }
