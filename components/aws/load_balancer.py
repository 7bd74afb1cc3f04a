"""A network load balancer that passes one TCP port through."""

from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from .context import AwsContext
from .network import Network


@dataclass(frozen=True)
class LoadBalancerArgs:
    context: AwsContext
    network: Network
    port: int
    security_groups: list[pulumi.Input[str]]
    public: bool = False
    health_path: str | None = None  # asked over HTTPS; default: whether the port accepts
    protect: bool = False


class LoadBalancer(pulumi.ComponentResource):
    def __init__(self, name: str, args: LoadBalancerArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("sternpost:index:LoadBalancer", name, None, opts)
        child = pulumi.ResourceOptions(parent=self)
        tags = args.context.tags(name)
        network = args.network
        balancer = aws.lb.LoadBalancer(
            f"{name}-balancer",
            name_prefix="stern-",
            load_balancer_type="network",
            internal=not args.public,
            subnets=list((network.public_subnets if args.public else network.private_subnets).values()),
            security_groups=args.security_groups,
            enable_cross_zone_load_balancing=True,
            tags=tags,
            opts=pulumi.ResourceOptions(
                parent=self, protect=args.protect, depends_on=network.routes if args.public else []
            ),
        )
        probe = {"protocol": "HTTPS", "path": args.health_path} if args.health_path else {"protocol": "TCP"}
        targets = aws.lb.TargetGroup(
            f"{name}-targets",
            name_prefix="stern-",
            vpc_id=network.vpc_id,
            protocol="TCP",
            port=args.port,
            # A node that is routed to itself would time out.
            preserve_client_ip="false",
            # A replacement waits this long for its predecessor's network interface.
            deregistration_delay=15,
            connection_termination=True,
            # Ten seconds to notice: less than an API server goes on serving after it is told to stop.
            health_check={"interval": 5, "timeout": 4, "healthy_threshold": 2, "unhealthy_threshold": 2}
            | probe,
            tags=tags,
            opts=child,
        )
        self.listener: pulumi.Resource = aws.lb.Listener(
            f"{name}-listener",
            load_balancer_arn=balancer.arn,
            protocol="TCP",
            port=args.port,
            default_actions=[{"type": "forward", "target_group_arn": targets.arn}],
            tags=tags,
            opts=child,
        )
        self.target_group_arn: pulumi.Output[str] = targets.arn
        self.dns_name: pulumi.Output[str] = balancer.dns_name.apply(str.lower)
        self.endpoint = pulumi.Output.concat(self.dns_name, f":{args.port}")
        self.register_outputs({"endpoint": self.endpoint})
