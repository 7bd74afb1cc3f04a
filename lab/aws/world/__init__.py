"""Makes the lab's hosts, disks, firewalls, load balancers and names follow the API."""

import time
import traceback
from collections.abc import Callable
from pathlib import Path

from ...layout import RUN
from .. import gaps
from ..account import Cloud
from . import balancers, disks, dns, machines

PAUSE_SECONDS = 0.3


class World:
    def __init__(self, cloud: Cloud, address: str, port: int, run: Path = RUN) -> None:
        self.cloud = cloud
        self.dns_file = run / "dns.hosts"
        self.disks = disks.Disks(run / "volumes")
        self.balancers = balancers.Balancers(run / "services")
        self.machines = machines.Machines(cloud, self.disks, address, port)
        self.last_failure = ""

    def follow(self) -> None:
        while True:
            self._attempt(self.step)
            time.sleep(PAUSE_SECONDS)

    def step(self) -> None:
        """Reads the API under its lock, and then acts without it: booting a host must hold up no call."""
        with self.cloud.lock:
            gaps.advance(self.cloud)
            wanted_machines = self.machines.wanted()
            wanted_balancers = balancers.wanted(self.cloud.faults)
            wanted_disks = disks.wanted()
            names = dns.hosts_file()
        self._attempt(lambda: dns.publish(self.dns_file, names))
        self._attempt(lambda: self.balancers.follow(wanted_balancers))
        self.cloud.serving = self.balancers.healthy()
        self._attempt(lambda: self.disks.follow(wanted_disks))
        self._attempt(lambda: self.machines.follow(wanted_machines))

    def _attempt(self, action: Callable[[], None]) -> None:
        """A failure is logged and tried again at the next step, and does not stop the rest."""
        try:
            action()
        except Exception:
            if traceback.format_exc() != self.last_failure:
                self.last_failure = traceback.format_exc()
                print(self.last_failure, flush=True)
