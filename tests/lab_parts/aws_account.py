"""A simulated account in this process, with fakes for hosts and its VPC on loopback."""

import base64
import contextlib
import functools
import json
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from botocore.exceptions import ClientError

from lab.aws import account, control, gaps, server
from lab.aws.gaps import lifecycle
from lab.aws.world import World, boot, commands

ZONES = ("eu-west-1a", "eu-west-1b")
HOOK = {"LifecycleHookName": "ready", "LifecycleTransition": "autoscaling:EC2_INSTANCE_LAUNCHING"}
TRUST = {"Effect": "Allow", "Principal": {"Service": "ec2.amazonaws.com"}, "Action": "sts:AssumeRole"}


def refused(call, **arguments):
    with pytest.raises(ClientError) as caught:
        call(**arguments)
    return caught.value.response["Error"]["Code"]


def policy(*statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


class FakeHost:
    def __init__(self, lab, spec, launch, environment):
        self.lab, self.spec, self.launch, self.environment = lab, spec, launch, environment
        self.folder = Path("/")
        self.boots, self.ruleset, self.disks, self.public_address = 0, None, {}, spec.public_address
        assert spec.name not in lab.hosts
        assert spec.address not in [host.spec.address for host in lab.hosts.values()]
        lab.hosts[spec.name] = self

    def start(self):
        assert self.ruleset, "a host must not boot without its firewall"
        self.boots, self.disks = self.boots + 1, {}

    def booted_pid(self):
        return self.boots

    def set_firewall(self, ruleset):
        self.ruleset = ruleset

    def set_public_address(self, address):
        self.public_address = address

    def attach_disk(self, loop_device, name, by_id):
        self.disks[by_id] = loop_device

    def detach_disk(self, name, by_id):
        del self.disks[by_id]

    def remove(self):
        del self.lab.hosts[self.spec.name]


class Lab:
    def __init__(self, folder, cloud, endpoint):
        self.folder, self.cloud, self.endpoint = folder, cloud, endpoint
        self.hosts, self.commands = {}, []
        self.world = World(cloud, "10.77.0.1", 5000, folder)
        self.client = functools.cache(functools.partial(control.client, endpoint=endpoint))
        self.ec2, self.scaling = self.client("ec2"), self.client("autoscaling")
        self.vpc = self.ec2.create_vpc(CidrBlock="127.77.0.0/16")["Vpc"]["VpcId"]
        self.subnets = [
            self.ec2.create_subnet(VpcId=self.vpc, CidrBlock=f"127.77.{n}.0/24", AvailabilityZone=zone)[
                "Subnet"
            ]["SubnetId"]
            for n, zone in enumerate(ZONES)
        ]

    def settle(self):
        for _ in range(3):
            self.world.step()
        assert not self.world.last_failure

    def instances(self):
        return control.instances(endpoint=self.endpoint)

    def image(self, name="debian-13-amd64-*"):
        return self.ec2.describe_images(Filters=[{"Name": "name", "Values": [name]}])["Images"][0]["ImageId"]

    def security_group(self, name, *rules):
        group = self.ec2.create_security_group(GroupName=name, Description=name, VpcId=self.vpc)["GroupId"]
        for port, source in rules:
            peer = {"IpRanges": [{"CidrIp": source}]} if "/" in source else {}
            peer = peer or {"UserIdGroupPairs": [{"GroupId": source}]}
            rule = {"IpProtocol": "tcp", "FromPort": port, "ToPort": port, **peer}
            self.ec2.authorize_security_group_ingress(GroupId=group, IpPermissions=[rule])
        return group

    def template(self, name, cluster="lab", **data):
        tags = [{"Key": "Name", "Value": f"{cluster}-{name}"}, {"Key": "sternpost:cluster", "Value": cluster}]
        usual = {
            "ImageId": self.image(),
            "InstanceType": "t3.small",
            "UserData": base64.b64encode(b"#cloud-config\n").decode(),
            "TagSpecifications": [{"ResourceType": "instance", "Tags": tags}],
        }
        self.ec2.create_launch_template(
            LaunchTemplateName=f"{cluster}-{name}", LaunchTemplateData=usual | data
        )
        return {"LaunchTemplateName": f"{cluster}-{name}", "Version": "$Latest"}

    def profile(self, name, statements):
        iam = self.client("iam")
        iam.create_role(RoleName=name, AssumeRolePolicyDocument=policy(TRUST))
        iam.put_role_policy(RoleName=name, PolicyName="own", PolicyDocument=policy(*statements))
        iam.create_instance_profile(InstanceProfileName=name)
        iam.add_role_to_instance_profile(InstanceProfileName=name, RoleName=name)
        return {"IamInstanceProfile": {"Name": name}}

    def node(self, name, *, cluster="lab", security_groups=(), may=(), data=None, **settings):
        """A group of one on an interface of its own."""
        made = self.ec2.create_network_interface(SubnetId=self.subnets[0], Groups=list(security_groups))
        interface = made["NetworkInterface"]
        named = [{"DeviceIndex": 0, "NetworkInterfaceId": interface["NetworkInterfaceId"]}]
        data = {"NetworkInterfaces": named, **(self.profile(name, may) if may else {}), **(data or {})}
        usual = {"MinSize": 1, "MaxSize": 1, "AvailabilityZones": [ZONES[0]]}
        group, template = f"{cluster}-{name}", self.template(name, cluster, **data)
        self.scaling.create_auto_scaling_group(
            AutoScalingGroupName=group, LaunchTemplate=template, **usual | settings
        )
        self.settle()
        return SimpleNamespace(
            group=group, interface=interface["NetworkInterfaceId"], address=interface["PrivateIpAddress"]
        )

    def volume(self, zone=ZONES[0], **settings):
        return self.ec2.create_volume(AvailabilityZone=zone, Size=1, **settings)["VolumeId"]

    def attach(self, volume, host):
        self.ec2.attach_volume(VolumeId=volume, InstanceId=self.instances()[host]["id"], Device="/dev/sdf")

    def route_out(self):
        """Makes the second subnet public, with a NAT gateway for the first. Returns the gateway's address."""
        ec2 = self.ec2
        internet = ec2.create_internet_gateway()["InternetGateway"]["InternetGatewayId"]
        ec2.attach_internet_gateway(InternetGatewayId=internet, VpcId=self.vpc)
        address = ec2.allocate_address()
        nat = ec2.create_nat_gateway(SubnetId=self.subnets[1], AllocationId=address["AllocationId"])
        targets = [{"NatGatewayId": nat["NatGateway"]["NatGatewayId"]}, {"GatewayId": internet}]
        for subnet, target in zip(self.subnets, targets, strict=True):
            table = ec2.create_route_table(VpcId=self.vpc)["RouteTable"]["RouteTableId"]
            ec2.create_route(RouteTableId=table, DestinationCidrBlock="0.0.0.0/0", **target)
            ec2.associate_route_table(RouteTableId=table, SubnetId=subnet)
        return address["PublicIp"]


@contextlib.contextmanager
def simulated(folder):
    real_run = commands.run

    def run(*command):
        """Only copying needs no root."""
        lab.commands.append(" ".join(map(str, command)))
        return real_run(*command) if command[0] == "cp" else f"/dev/loop{len(lab.commands)}"

    cloud = account.Cloud(has_hosts=True, faults=account.Faults(relaunch_seconds=0))
    with (
        gaps.closed(),
        mock.patch.object(commands, "run", run),
        mock.patch.object(boot, "create", lambda *given: FakeHost(lab, *given)),
        mock.patch.object(boot, "InstanceHost", lambda name: lab.hosts[name]),
        mock.patch.object(lifecycle, "NOTICE_SECONDS", 0),
    ):
        api = server.listen("127.0.0.1", 0, server.Api(cloud))
        try:
            lab = Lab(folder, cloud, f"http://127.0.0.1:{api.port}")
            yield lab
        finally:
            api.shutdown()
