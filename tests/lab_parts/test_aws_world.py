import time
from unittest import mock

import pytest

from lab.aws import control
from lab.aws.account import Faults
from lab.aws.world import balancers, boot
from tests.lab_parts.aws_account import HOOK, ZONES, refused, simulated


@pytest.fixture
def lab(tmp_path):
    with simulated(tmp_path) as lab:
        yield lab


def failures(lab, group):
    activities = lab.scaling.describe_scaling_activities(AutoScalingGroupName=group)["Activities"]
    return [one["StatusMessage"] for one in activities if one["StatusCode"] != "Successful"]


def test_a_terminated_node_returns_at_its_address_and_gets_its_volume_once_that_is_free(lab):
    node = lab.node("etcd-a")
    volume, far = lab.volume(), lab.volume(ZONES[1])
    lab.attach(volume, "etcd-a")
    lab.settle()
    old = lab.hosts["etcd-a"]
    link = f"nvme-Amazon_Elastic_Block_Store_vol{volume[4:]}"
    device = old.disks[link]
    assert (old.spec.address, old.launch.user_data) == (node.address, b"#cloud-config\n")
    assert refused(lab.ec2.delete_volume, VolumeId=volume) == "VolumeInUse"
    assert refused(lab.attach, volume=far, host="etcd-a") == "InvalidVolume.ZoneMismatch"

    control.set_faults(detach_seconds=3600, endpoint=lab.endpoint)
    control.terminate("etcd-a", endpoint=lab.endpoint)
    lab.settle()
    new = lab.hosts["etcd-a"]
    assert new.launch.instance_id != old.launch.instance_id
    assert new.spec == old.spec
    assert "in use" in failures(lab, node.group)[0]
    assert refused(lab.attach, volume=volume, host="etcd-a") == "VolumeInUse"

    control.set_faults(detach_seconds=0, endpoint=lab.endpoint)
    lab.attach(volume, "etcd-a")
    lab.settle()
    assert new.disks == {link: device}
    new.start()  # a reboot empties /dev
    lab.settle()
    assert new.disks == {link: device}
    assert lab.instances()["etcd-a"]["volumes"] == [volume]


def test_a_volume_grows_and_its_final_snapshot_keeps_its_bytes(lab):
    lab.node("etcd-a")
    volume = lab.volume()
    lab.attach(volume, "etcd-a")
    lab.settle()
    file = lab.folder / "volumes" / volume
    with file.open("r+b") as disk:
        disk.write(b"member")
    lab.ec2.modify_volume(VolumeId=volume, Size=2)
    lab.ec2.detach_volume(VolumeId=volume)
    lab.settle()
    assert (file.stat().st_size, lab.hosts["etcd-a"].disks) == (2 << 30, {})
    assert refused(lab.ec2.modify_volume, VolumeId=volume, Size=1) == "InvalidParameterValue"

    snapshot = lab.ec2.create_snapshot(VolumeId=volume)["SnapshotId"]
    lab.ec2.delete_volume(VolumeId=volume)
    restored = lab.ec2.create_volume(AvailabilityZone=ZONES[0], SnapshotId=snapshot)["VolumeId"]
    lab.settle()
    assert not file.exists()
    with file.with_name(restored).open("rb") as disk:
        assert disk.read(6) == b"member"
    loop_commands = [command.split()[1] for command in lab.commands if command.startswith("losetup")]
    assert loop_commands == ["--find", "--set-capacity", "--detach"]


def test_a_hook_holds_an_instance_until_it_is_completed_or_times_out(lab):
    node = lab.node("cp-a", LifecycleHookSpecificationList=[HOOK])
    first = lab.instances()["cp-a"]
    assert first["state"] == "Pending:Wait"
    with mock.patch("time.monotonic", return_value=time.monotonic() + 3601):
        lab.world.step()
    with mock.patch("time.monotonic", return_value=time.monotonic() + 3602):
        lab.settle()
        second = lab.instances()["cp-a"]
    assert second["id"] != first["id"]
    action = {
        "AutoScalingGroupName": node.group,
        "LifecycleHookName": "ready",
        "LifecycleActionResult": "CONTINUE",
        "InstanceId": second["id"],
    }
    lab.scaling.complete_lifecycle_action(**action)
    assert lab.instances()["cp-a"]["state"] == "InService"
    assert refused(lab.scaling.complete_lifecycle_action, **action) == "ValidationError"


def test_launches_that_aws_refuses(lab):
    astray = lab.node("cp-a", AvailabilityZones=[ZONES[1]])
    assert not lab.hosts
    assert f"not in {ZONES[1]}" in failures(lab, astray.group)[0]
    assert refused(lab.node, name="cp-b", MaxSize=2) == "ValidationError"
    assert refused(lab.node, name="cp-c", data={"InstanceType": "t4g.small"}) == "ValidationError"
    assert refused(lab.template, name="big", UserData="AAAA" * 5462) == "InvalidUserData.Malformed"


def test_a_host_that_cannot_boot_fails_its_launch(lab):
    with mock.patch.object(boot, "create", side_effect=RuntimeError("bad Ignition")):
        node = lab.node("etcd-a")
    assert failures(lab, node.group) == ["etcd-a did not boot: bad Ignition"]


def test_pools_and_a_second_stack_get_names_of_their_own_and_leak_nothing(lab):
    nodes = [lab.node("etcd-a"), lab.node("etcd-a", cluster="second")]
    specification = {"LaunchTemplateSpecification": lab.template("pool")}
    lab.scaling.create_auto_scaling_group(
        AutoScalingGroupName="pool",
        MinSize=2,
        MaxSize=3,
        VPCZoneIdentifier=",".join(lab.subnets),
        MixedInstancesPolicy={
            "LaunchTemplate": specification | {"Overrides": [{"InstanceType": "m5.large"}]}
        },
    )
    lab.settle()
    assert set(lab.hosts) == {"etcd-a", "second-etcd-a", "w-1", "w-2"}
    assert {lab.hosts[name].spec.address.split(".")[2] for name in ("w-1", "w-2")} == {"0", "1"}

    newer = control.publish_image("debian-13", endpoint=lab.endpoint)["amd64"]
    lab.ec2.create_launch_template_version(
        LaunchTemplateName="lab-pool", LaunchTemplateData={"ImageId": newer, "InstanceType": "t3.small"}
    )
    lab.scaling.update_auto_scaling_group(AutoScalingGroupName="pool", MinSize=3)
    lab.settle()
    assert [name for name, one in lab.instances().items() if one["image"] == newer] == ["w-3"]
    assert refused(lab.ec2.delete_subnet, SubnetId=lab.subnets[1]) == "DependencyViolation"
    assert refused(lab.scaling.delete_auto_scaling_group, AutoScalingGroupName="pool") == "ResourceInUse"

    for group in ["pool", *(node.group for node in nodes)]:
        lab.scaling.delete_auto_scaling_group(AutoScalingGroupName=group, ForceDelete=True)
    lab.settle()
    assert not lab.hosts
    assert not lab.scaling.describe_auto_scaling_groups()["AutoScalingGroups"]
    assert not lab.ec2.describe_volumes()["Volumes"]
    left = lab.ec2.describe_network_interfaces()["NetworkInterfaces"]
    assert {one["NetworkInterfaceId"]: one["Status"] for one in left} == {
        node.interface: "available" for node in nodes
    }


def test_the_firewall_follows_groups_and_routes(lab):
    clients = lab.security_group("clients")
    lab.node("etcd-a", security_groups=[lab.security_group("etcd", (2379, clients), (22, "10.77.0.1/32"))])
    host = lab.hosts["etcd-a"]
    assert "ip saddr 10.77.0.1/32 tcp dport 22 accept" in host.ruleset
    assert "2379" not in host.ruleset
    client = lab.node("cp-a", security_groups=[clients])
    assert f"ip saddr {client.address}/32 tcp dport 2379 accept" in host.ruleset
    assert refused(lab.ec2.delete_security_group, GroupId=clients) == "DependencyViolation"

    assert "ip daddr 10.77.0.1 drop" in host.ruleset
    lab.route_out()
    for late, verdict in ((3600, "drop"), (0, "accept")):
        control.set_faults(routes_late_seconds=late, endpoint=lab.endpoint)
        lab.settle()
        assert f"ip daddr 10.77.0.1 {verdict}" in host.ruleset


def test_addresses_and_names_reach_the_lab(lab):
    node = lab.node("bastion")
    address = lab.ec2.allocate_address()
    lab.ec2.associate_address(AllocationId=address["AllocationId"], NetworkInterfaceId=node.interface)
    route53 = lab.client("route53")
    vpc = {"VPCId": lab.vpc, "VPCRegion": "eu-west-1"}
    zone = route53.create_hosted_zone(Name="lab.internal", CallerReference="1", VPC=vpc)["HostedZone"]
    record = {"Name": "a.lab.internal", "Type": "A", "TTL": 60, "ResourceRecords": [{"Value": node.address}]}
    changes = [{"Action": "CREATE", "ResourceRecordSet": record}]
    route53.change_resource_record_sets(HostedZoneId=zone["Id"], ChangeBatch={"Changes": changes})
    lab.settle()
    assert zone["Config"]["PrivateZone"]
    assert address["PublicIp"].startswith("203.0.113.")
    assert lab.hosts["bastion"].public_address == address["PublicIp"]
    assert (lab.folder / "dns.hosts").read_text().splitlines() == [
        f"{node.address} {lab.hosts['bastion'].spec.hostname}.eu-west-1.compute.internal",
        f"{node.address} a.lab.internal",
    ]


def test_a_public_load_balancer_sees_a_private_host_as_its_nat_gateway(lab):
    nat, node = lab.route_out(), lab.node("cp-a")
    elb, group = lab.client("elbv2"), lab.security_group("api", (6443, "127.77.0.0/16"))
    made = elb.create_load_balancer(
        Name="api", Type="network", Subnets=lab.subnets[1:], SecurityGroups=[group]
    )
    targets = elb.create_target_group(Name="api", Protocol="TCP", Port=6443, VpcId=lab.vpc)["TargetGroups"]
    elb.create_listener(
        LoadBalancerArn=made["LoadBalancers"][0]["LoadBalancerArn"],
        Protocol="TCP",
        Port=6443,
        DefaultActions=[{"Type": "forward", "TargetGroupArn": targets[0]["TargetGroupArn"]}],
    )

    def public_side():
        [balancer] = balancers.wanted(Faults()).values()
        return balancer.listeners.partition("frontend public")[2]

    assert f"reject if {{ src {node.address} }}" in public_side()
    lab.ec2.authorize_security_group_ingress(
        GroupId=group, IpProtocol="tcp", FromPort=6443, ToPort=6443, CidrIp=f"{nat}/32"
    )
    assert f"accept if {{ src {node.address} }}" in public_side()
    assert "reject if" not in public_side()


def test_a_templates_own_tags_stay_out_of_its_data(lab):
    own = [{"ResourceType": "launch-template", "Tags": [{"Key": "team", "Value": "lab"}]}]
    data = {"InstanceType": "t3.small"}
    made = lab.ec2.create_launch_template(
        LaunchTemplateName="one", LaunchTemplateData=data, TagSpecifications=own
    )
    [version] = lab.ec2.describe_launch_template_versions(LaunchTemplateName="one")["LaunchTemplateVersions"]
    assert (made["LaunchTemplate"]["Tags"], version["LaunchTemplateData"]) == (own[0]["Tags"], data)
