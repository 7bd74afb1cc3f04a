"""A private zone for etcd's clients. The members themselves use fixed addresses and need no DNS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from .context import AwsContext


@dataclass(frozen=True)
class DnsArgs:
    context: AwsContext
    vpc_id: pulumi.Input[str]
    domain: str
    members: Mapping[str, pulumi.Input[str]]  # name -> address


class Dns(pulumi.ComponentResource):
    def __init__(self, name: str, args: DnsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("sternpost:index:Dns", name, None, opts)
        zone = aws.route53.Zone(
            f"{name}-zone",
            name=args.domain,
            comment=f"etcd of {args.context.cluster}",
            vpcs=[{"vpc_id": args.vpc_id}],
            tags=args.context.tags(name),
            opts=pulumi.ResourceOptions(parent=self),
        )

        def record(resource: str, label: str, kind: str, values: Sequence[pulumi.Input[str]]) -> None:
            aws.route53.Record(
                f"{name}-{resource}",
                zone_id=zone.zone_id,
                name=f"{label}.{args.domain}",
                type=kind,
                ttl=60,
                records=values,
                opts=pulumi.ResourceOptions(parent=self),
            )

        for member, address in args.members.items():
            record(f"{member}-address", member, "A", [address])
        for service, port in (("etcd-client-ssl", 2379), ("etcd-server-ssl", 2380)):
            targets = [f"0 0 {port} {member}.{args.domain}" for member in sorted(args.members)]
            record(service, f"_{service}._tcp", "SRV", targets)
        self.register_outputs({})
