"""A load balancer has an interface, for its addresses and security groups, and takes time over a target."""

import time
from typing import Any

from moto.elbv2.exceptions import DuplicateLoadBalancerName, ELBClientError
from moto.elbv2.models import ELBv2Backend, FakeTargetGroup

from .. import account
from .amending import Method, amends


@amends(ELBv2Backend)
def create_load_balancer(original: Method, elb: Any, **settings: Any) -> Any:
    if any(other.name == settings["name"] for other in elb.load_balancers.values()):
        raise DuplicateLoadBalancerName()
    balancer = original(elb, **settings)
    if len({subnet.availability_zone for subnet in balancer.subnets}) < len(balancer.subnets):
        del elb.load_balancers[balancer.arn]
        message = "A load balancer cannot be attached to multiple subnets in the same Availability Zone"
        raise ELBClientError("InvalidConfigurationRequest", message)
    balancer.dns_name = f"{balancer.name}-{balancer.arn[-16:]}.elb.{elb.region_name}.amazonaws.com"
    balancer.interface = elb.ec2_backend.create_network_interface(
        balancer.subnets[0],
        None,
        group_ids=balancer.security_groups,
        description=f"ELB {balancer.arn.partition('/')[2]}",
        public_ip_auto_assign=balancer.scheme != "internal",
    )
    balancer.interface.requester_managed, balancer.interface.status = True, "in-use"
    return balancer


@amends(ELBv2Backend)
def set_security_groups(original: Method, elb: Any, arn: str, group_ids: list[str]) -> Any:
    balancer = elb.load_balancers.get(arn)
    if balancer and not balancer.security_groups:
        message = "You cannot set security groups on a load balancer that was created without any."
        raise ELBClientError("InvalidConfigurationRequest", message)
    result = original(elb, arn, group_ids)
    elb.ec2_backend.modify_network_interface_attribute(balancer.interface.id, group_ids)
    return result


@amends(ELBv2Backend)
def delete_load_balancer(original: Method, elb: Any, arn: str) -> None:
    if balancer := elb.load_balancers.get(arn):
        if balancer.attrs["deletion_protection.enabled"] == "true":
            raise ELBClientError("OperationNotPermitted", f"{arn} has deletion protection enabled")
        elb.ec2_backend.delete_network_interface(balancer.interface.id)
    original(elb, arn)


def judge_targets(cloud: account.Cloud) -> None:
    addresses = {one.id: one.private_ip for one in account.instances("running")}
    for group in (group for elb in account.balancing() for group in elb.target_groups.values()):
        since = getattr(group, "known_since", {})
        group.known_since = {name: since.get(name, time.monotonic()) for name in group.targets}
        before, group.states = getattr(group, "states", {}), {}
        for name, known_since in group.known_since.items():
            is_young = time.monotonic() - known_since < cloud.faults.register_seconds
            is_serving = addresses.get(name, name) in cloud.serving or not cloud.has_hosts
            is_new = is_young and before.get(name, "initial") == "initial"
            group.states[name] = "initial" if is_new else "healthy" if is_serving else "unhealthy"


@amends(FakeTargetGroup)
def health_for(original: Method, group: Any, target: dict[str, Any], ec2: Any) -> Any:
    health = original(group, target, ec2)
    if target["Id"] in group.targets:
        health.status = getattr(group, "states", {}).get(target["Id"], "initial")
    return health
