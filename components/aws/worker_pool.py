"""Interchangeable workers in one autoscaling group. Each joins by itself, whenever it is launched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from sternpost.config import kubernetes
from sternpost.protocol.boot import cluster_tag
from sternpost.render.aws import policies

from ..machine import NodeState
from .context import name_prefix
from .launch import Fleet, Launch, LaunchArgs, group_tags


@dataclass(frozen=True)
class WorkerPoolArgs:
    fleet: Fleet
    pool: str
    settings: kubernetes.WorkerPool
    subnets: Mapping[str, pulumi.Input[str]]  # by zone
    security_groups: list[pulumi.Input[str]]
    state: NodeState
    after: Sequence[pulumi.Resource]  # the control planes' steps: a worker must never be newer than they


class WorkerPool(pulumi.ComponentResource):
    def __init__(self, name: str, args: WorkerPoolArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("sternpost:index:WorkerPool", name, None, opts)
        fleet, pool, home = args.fleet, args.settings, f"pools/{args.pool}"
        context = fleet.context
        settings = fleet.store.settings(home)
        record = fleet.store.remember(
            name, home, args.state, pulumi.ResourceOptions(parent=self, depends_on=list(args.after))
        )
        launch = Launch(
            name,
            LaunchArgs(
                fleet,
                settings,
                statements=settings.apply(lambda known: policies.worker(context.account, known)),
                instance_types=pool.instance_types,
                root_volume_gib=pool.root_volume_gib,
                interface={
                    "security_groups": [*args.security_groups, *pool.attach.security_groups],
                    "associate_public_ip_address": "false",
                    "delete_on_termination": "true",
                },
                tags={cluster_tag(context.cluster): "owned"},
                spot=pool.spot,
                after=[record],
                policy_arns=pool.attach.policies,
            ),
            parent=self,
        )
        tags: dict[str, pulumi.Input[str]] = {
            **context.tags(name),
            **_autoscaler_tags(context.cluster, pool),
            policies.POOL_TAG: fleet.store.bucket,
        }
        # No desired capacity, which is the autoscaler's. No instance refresh, which would not drain.
        self.group = aws.autoscaling.Group(
            f"{name}-group",
            name_prefix=name_prefix(name),
            min_size=pool.min_size,
            max_size=pool.max_size,
            vpc_zone_identifiers=[args.subnets[zone] for zone in sorted(pool.zones or args.subnets)],
            mixed_instances_policy={
                "launch_template": {
                    "launch_template_specification": {
                        "launch_template_id": launch.template_id,
                        "version": launch.template_version,
                    },
                    "overrides": [{"instance_type": kind} for kind in pool.instance_types],
                },
                "instances_distribution": {
                    "on_demand_percentage_above_base_capacity": 0 if pool.spot else 100,
                    "spot_allocation_strategy": "price-capacity-optimized",
                },
            },
            # Rebalancing terminates workers without draining them.
            suspended_processes=["AZRebalance"],
            # AWS tries again. The step that rolls the pool waits for its workers, and says what failed.
            wait_for_capacity_timeout="0",
            force_delete=True,
            tags=group_tags(tags),
            opts=pulumi.ResourceOptions(parent=self, depends_on=launch.needs),
        )
        self.group_name: pulumi.Output[str] = self.group.name
        # Through the group, so that whoever replaces stale workers waits until it launches new ones.
        self.revision: pulumi.Output[str] = pulumi.Output.all(launch.revision, self.group.id).apply(
            lambda known: known[0]
        )
        self.register_outputs({"groupName": self.group_name})


def _autoscaler_tags(cluster: str, pool: kubernetes.WorkerPool) -> dict[str, str]:
    """How the cluster autoscaler finds the group, and knows its nodes while it has none."""
    prefix = "k8s.io/cluster-autoscaler"
    return {
        f"{prefix}/enabled": "true",
        f"{prefix}/{cluster}": "owned",
        **{f"{prefix}/node-template/label/{key}": value for key, value in pool.labels.items()},
        **{f"{prefix}/node-template/taint/{each.key}": f"{each.value}:{each.effect}" for each in pool.taints},
    }
