"""Serves the simulated AWS. The first line that it prints is its URL."""

import argparse
import threading

from . import gaps, server
from .access.metadata import Metadata
from .account import Cloud, Faults

# Long enough that a booting host meets each, so that every run shows it retrying.
USUAL_FAULTS = Faults(
    detach_seconds=8,
    credentials_late_seconds=6,
    routes_late_seconds=6,
    register_seconds=10,
    failed_launches=1,
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lab.aws", description=__doc__)
    parser.add_argument("address")
    parser.add_argument("port", type=int, help="0 takes a free one")
    parser.add_argument(
        "--hosts",
        action="store_true",
        help="boot instances as lab hosts, with metadata on the next port; needs root and the lab's network",
    )
    given = parser.parse_args()
    cloud = Cloud(has_hosts=True, faults=USUAL_FAULTS) if given.hosts else Cloud()
    with gaps.closed():
        port = server.listen(given.address, given.port, server.Api(cloud)).port
        print(f"http://{given.address}:{port}", flush=True)
        if given.hosts:
            from .world import World

            server.listen(given.address, port + 1, Metadata(cloud))
            World(cloud, given.address, port).follow()
        threading.Event().wait()


if __name__ == "__main__":
    main()
