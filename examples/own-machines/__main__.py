"""A cluster on machines that another Pulumi provider makes. Here that is a command of your own."""

import json
import shlex
from typing import Any

import pulumi
from pulumi_command import local
from sternpost.components import Cluster, ClusterArgs, ExistingHosts, Host, read_config, read_deployed


def make_machine(name: str, is_protected: bool) -> Host:
    """Put your provider's VM here. `TOOL create NAME` prints {"address": ..., "hostKey": ...}."""
    tool = pulumi.Config("vm").require("tool")
    vm = local.Command(
        f"vm-{name}",
        create=f"{tool} create {shlex.quote(name)}",
        delete=f"{tool} delete {shlex.quote(name)}",
        # Pulumi would replace all machines at once, and etcd's data would go with them.
        opts=pulumi.ResourceOptions(protect=is_protected),
    )
    made = vm.stdout.apply(json.loads)
    return Host(made["address"], host_key=made["hostKey"])


async def main() -> dict[str, Any]:
    config, deployed = read_config(), await read_deployed()
    stack = config.stack
    holds_data = stack.etcd.active_members if stack.data_protection else {}
    hosts = {name: make_machine(name, name in holds_data) for name in stack.nodes}
    return Cluster(stack.name, ClusterArgs(config, deployed, ExistingHosts(hosts))).outputs


pulumi.run(main)
