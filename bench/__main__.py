"""`python -m bench [NAME...]` runs the benchmarks, prints a table and writes .lab/bench.json."""

import json
import sys

from lab import running
from lab.layout import RESULTS
from sternpost.cli.common import table

from . import creating, members, previewing, rebuilding, scratching

BENCHMARKS = {
    "up": creating.up,
    "preview": previewing.production,
    "scale": previewing.scale,
    "etcd": members.etcd,
    "backup": members.backup,
    "shipping": members.shipping,
    "rebuild": rebuilding.rebuild,
    "scratch": scratching.scratch,
}
TARGETS = {
    "up_ratio": "1.0 or less",
    "preview_ratio": "2.0 or less",
    "noop_ratio": "1.5 or less",
    "noop_commands": "0",
    "scale_ratio": "4 or less",
    "scale_megabytes": "under 2000",
    "etcd_ratio": "0.95 or more",
    "rebuild_ratio": "2.0 or less",
    "agent_idle_megabytes": "under 50",
    "agent_idle_percent": "under 1",
    "backup_agent_megabytes": "under 200",
    "shipping_ratio": "0.95 or more",
    "shipping_megabytes": "under 80",
}


def main() -> None:
    names, results = sys.argv[1:], RESULTS / "bench.json"
    if unknown := set(names) - BENCHMARKS.keys():
        sys.exit(f"there is no benchmark {', '.join(unknown)}; there are {', '.join(BENCHMARKS)}")
    running.require_root()
    RESULTS.mkdir(exist_ok=True)
    figures = json.loads(results.read_text()) if names and results.exists() else {}
    for name in names or BENCHMARKS:
        try:
            figures |= {key: round(value, 2) for key, value in BENCHMARKS[name]().items()}
        finally:
            running.down()
        results.write_text(json.dumps(figures, indent=1))
    print(
        table(
            ("NAME", "MEDIAN", "TARGET"), *((key, value, TARGETS.get(key)) for key, value in figures.items())
        )
    )


main()
