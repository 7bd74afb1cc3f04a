"""etcd's speed under our flags and unit, and what the agent costs beside it."""

import json
import time

from lab import stacks
from lab.hosts import Host
from lab.processes import wait_until
from sternpost.protocol import paths

from . import clusters
from .clusters import OURS, STOCK, TLS, etcdctl
from .measuring import Figures, pair

_LOAD_SECONDS, _IDLE_SECONDS = 8, 60
# Two runs of one side differ by more than the targets allow, so three pairs would decide nothing.
_PAIRS = 15
_TIMERS = ("sternpost-upkeep.timer", "sternpost-backup.timer")
# The agent's own peak. etcdctl and etcdutl, which it starts, stream the file or map it.
_PEAK_OF_BACKUP = f"""
import atexit, os, resource, runpy, sys
os._exit = sys.exit  # or the agent would leave without this report
atexit.register(lambda: print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024))
sys.argv = ["agent", "backup"]
runpy.run_path("{paths.AGENT}/current", run_name="__main__")
"""


def _writes_per_second(port: int, seconds: int = _LOAD_SECONDS) -> float:
    host = Host("etcd-a")

    def revision() -> int:
        return int(json.loads(host.run(etcdctl(port, "get none --write-out=json")))["header"]["revision"])

    before = revision()
    load = etcdctl(port, f"check perf --load=xl --prefix=/load-{time.time()}/")
    host.run(f"timeout --signal=KILL {seconds} {load} >/dev/null", check=False)
    return (revision() - before) / seconds


def _idle_agent() -> Figures:
    time.sleep(35)  # past the timers' first runs, which take and test a backup
    host = min(map(Host, stacks.MEMBERS), key=lambda one: len(_agents(one)))  # a follower
    pid = host.run("systemctl show --value --property=MainPID sternpost-member")

    def cpu_seconds() -> float:
        # The member's agent and its children, and what PID 1 has reaped: the timers' runs.
        member, init = (host.run(f"cat /proc/{one}/stat").rpartition(")")[2].split() for one in (pid, 1))
        return sum(map(int, [*member[11:15], *init[13:15]])) / 100

    before = cpu_seconds()
    time.sleep(_IDLE_SECONDS)
    return {
        "agent_idle_percent": 100 * (cpu_seconds() - before) / _IDLE_SECONDS,
        "agent_idle_megabytes": int(host.run(f"ps -o rss= -p {pid}")) * 1024 / 1e6,
    }


def _large_backup() -> Figures:
    host = Host("etcd-a")
    host.run("head -c 1400000 /dev/urandom >/tmp/blob")
    put = f"etcdctl {TLS} --command-timeout=60s put /blob/$0 </tmp/blob"
    host.run(f"seq 1500 | xargs -n 1 -P 3 sh -c '{put}' >/dev/null", timeout=900)
    size = json.loads(host.run(f"etcdctl {TLS} endpoint status --write-out=json"))[0]["Status"]["dbSize"]
    host.run("cat >/tmp/peak.py", stdin=_PEAK_OF_BACKUP)
    peak = host.run("python3 -I /tmp/peak.py", stdin='{"reason": "manual"}', timeout=900).split()[-1]
    return {"backup_database_megabytes": size / 1e6, "backup_agent_megabytes": int(peak) / 1e6}


def etcd() -> Figures:
    clusters.prepare(stacks.MEMBERS)
    clusters.build(stacks.MEMBERS)
    figures = _idle_agent()
    clusters.start_stock()
    return figures | pair("etcd", lambda: _writes_per_second(OURS), lambda: _writes_per_second(STOCK), _PAIRS)


def backup() -> Figures:
    clusters.prepare(stacks.MEMBERS[:1])
    clusters.build(stacks.MEMBERS[:1])
    return _large_backup()


def _agents(host: Host) -> list[str]:
    """The member's agent and, if it is this member's turn, the process that ships."""
    return host.run("pgrep -f '[/]agent/.* (member|ship-changes)$'").split()


def _stop(*units: str) -> None:
    for name in stacks.MEMBERS:
        Host(name).run(f"systemctl stop {' '.join(units)}")


def _writes_with_shipping(is_on: bool) -> float:
    """The two sides differ only in `continuous`. Each begins with no backlog of the run before."""
    first = Host("etcd-a")
    _stop("sternpost-member", *_TIMERS)
    first.run(etcdctl(OURS, "del --prefix /load- --command-timeout=60s"))
    # A compaction keeps its own revision, which must not be that of all those deletions.
    done = json.loads(first.run(etcdctl(OURS, "put /cleared yes --write-out=json")))
    first.run(etcdctl(OURS, f"compact {done['header']['revision']} --physical --command-timeout=60s"))
    first.run(f"python3 -I {paths.AGENT}/current backup", stdin='{"reason": "manual"}')
    clusters.build(stacks.MEMBERS, continuous=is_on)
    _stop(*_TIMERS)  # or a defragmentation would fall into some runs
    wanted = len(stacks.MEMBERS) + is_on
    wait_until("the shipper", lambda: sum(len(_agents(Host(name))) for name in stacks.MEMBERS) == wanted)
    time.sleep(3)
    return _writes_per_second(OURS, 20)


def _agent_under_load() -> Figures:
    """etcdctl's medium load is 1,000 writes a second, of 1 KB each."""
    Host("etcd-a").run(
        f"timeout --signal=KILL 45 {etcdctl(OURS, 'check perf --load=m --prefix=/load-steady/')}",
        check=False,
    )
    peaks = [
        [int(host.run(f"grep VmHWM /proc/{pid}/status").split()[1]) * 1024 / 1e6 for pid in _agents(host)]
        for host in map(Host, stacks.MEMBERS)
    ]
    leader = max(peaks, key=len)
    return {"shipping_megabytes": max(leader), "shipping_with_member_megabytes": sum(leader)}


def shipping() -> Figures:
    clusters.prepare(stacks.MEMBERS)
    clusters.build(stacks.MEMBERS)
    time.sleep(20)
    figures = _agent_under_load()
    _writes_with_shipping(False)  # so that every `up` from here on is a change
    return figures | pair(
        "shipping", lambda: _writes_with_shipping(True), lambda: _writes_with_shipping(False), _PAIRS
    )
