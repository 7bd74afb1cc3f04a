"""Runs schedules side by side, each in its own network, mount and process namespaces."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed

from ..layout import CHECKOUT
from ..running import require_root
from ..supplies import debian, system, tools
from .plans import plan
from .schedule import Result

_LONGEST_SCHEDULE = 900


def run_all(seeds: Iterable[int], jobs: int, without_fix: str = "") -> Iterator[Result]:
    require_root()
    system.ensure_system_packages()
    programs, version = tools.program("etcd").parent, debian.upstream_version(tools.etcd(), "etcd-server")

    def run(seed: int) -> Result:
        with tempfile.TemporaryDirectory(prefix="faults") as folder:
            # When the first process of such a namespace ends, its processes, mounts and devices all go.
            command = [
                *("unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"),
                *(sys.executable, "-m", "lab.faults.schedule", str(seed), folder, str(programs), version),
            ]
            done = subprocess.run(
                ["timeout", "--signal=KILL", str(_LONGEST_SCHEDULE), *command, without_fix],
                cwd=CHECKOUT,
                capture_output=True,
                text=True,
            )
        if done.stdout:
            return Result(**json.loads(done.stdout))
        planned = plan(seed)
        return Result(
            seed, planned.opening, planned.setup.size, failures=[f"no result: {done.stderr[-2000:]}"]
        )

    with ThreadPoolExecutor(jobs) as pool:
        try:
            yield from (
                future.result() for future in as_completed([pool.submit(run, seed) for seed in seeds])
            )
        finally:
            pool.shutdown(cancel_futures=True)


def story(result: Result) -> str:
    title = f"SEED={result.seed} ({result.opening}, {result.size} members): {result.outcome}"
    return "\n".join([title, *result.timeline, *(f"FAILED: {failure}" for failure in result.failures)])
