"""The aws plugin under the real engine and the real Terraform provider, with plain moto on loopback."""

import inspect
import json

import boto3
import pytest
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.server import ThreadedMotoServer
from werkzeug.wrappers import Response

from lab import engine
from lab.aws.server import listen

pytestmark = pytest.mark.tools


def every_kind():
    import json  # again: only this function's source is run

    import pulumi
    import pulumi_aws as aws

    config = pulumi.Config()
    provider = aws.Provider(
        "aws",
        region="eu-west-1",
        allowed_account_ids=[config.get("account") or "123456789012"],
        default_tags={"tags": {"team": "lab"}},
    )

    def on(**more):
        return {"opts": pulumi.ResourceOptions(provider=provider, **more)}

    pulumi.export(
        "zones", aws.get_availability_zones_output(opts=pulumi.InvokeOptions(provider=provider)).names
    )
    vpc = aws.ec2.Vpc(
        "vpc",
        cidr_block="10.0.0.0/16",
        tags={"a.b": "ours", "c": "ours"},
        **on(ignore_changes=['tags["a.b"]']),
    )
    subnet = aws.ec2.Subnet(
        "subnet", vpc_id=vpc.id, cidr_block="10.0.1.0/24", availability_zone="eu-west-1a", **on()
    )
    gateway = aws.ec2.InternetGateway("gateway", vpc_id=vpc.id, **on())
    aws.ec2.NatGateway(
        "nat", subnet_id=subnet.id, allocation_id=aws.ec2.Eip("eip", domain="vpc", **on()).id, **on()
    )
    table = aws.ec2.RouteTable("table", vpc_id=vpc.id, **on())
    aws.ec2.Route(
        "route", route_table_id=table.id, destination_cidr_block="0.0.0.0/0", gateway_id=gateway.id, **on()
    )
    aws.ec2.RouteTableAssociation("association", route_table_id=table.id, subnet_id=subnet.id, **on())
    aws.ec2.VpcEndpoint("s3", vpc_id=vpc.id, service_name="com.amazonaws.eu-west-1.s3", **on())
    group = aws.ec2.SecurityGroup("group", vpc_id=vpc.id, **on())
    aws.vpc.SecurityGroupIngressRule(
        "in",
        security_group_id=group.id,
        ip_protocol="tcp",
        from_port=22,
        to_port=22,
        cidr_ipv4="10.0.0.0/16",
        **on(),
    )
    aws.vpc.SecurityGroupEgressRule(
        "out", security_group_id=group.id, ip_protocol="-1", cidr_ipv4="10.0.0.0/8", **on()
    )
    aws.ec2.NetworkInterface("interface", subnet_id=subnet.id, security_groups=[group.id], **on())
    aws.ebs.Volume(
        "volume",
        availability_zone=config.get("zone") or "eu-west-1a",
        size=config.get_int("size") or 8,
        type="gp3",
        encrypted=True,
        **on(),
    )
    role = aws.iam.Role(
        "role",
        assume_role_policy=json.dumps(
            {
                "Version": "2012-10-17",
                "Statement": [
                    {
                        "Effect": "Allow",
                        "Action": "sts:AssumeRole",
                        "Principal": {"Service": "ec2.amazonaws.com"},
                    }
                ],
            }
        ),
        **on(),
    )
    aws.iam.RolePolicy(
        "policy",
        role=role.id,
        policy=json.dumps(
            {
                "Version": "2012-10-17",
                "Statement": [{"Effect": "Allow", "Action": "ec2:DescribeVolumes", "Resource": "*"}],
            }
        ),
        **on(),
    )
    profile = aws.iam.InstanceProfile("profile", role=role.name, **on())
    template = aws.ec2.LaunchTemplate(
        "template",
        image_id="ami-12345678",
        instance_type="t3.small",
        iam_instance_profile={"arn": profile.arn},
        metadata_options={"http_tokens": config.get("tokens") or "required"},
        # moto reports the template's own tags as part of its data.
        **on(ignore_changes=["tagSpecifications"]),
    )
    aws.autoscaling.Group(
        "pool",
        min_size=0,
        max_size=2,
        desired_capacity=0,
        vpc_zone_identifiers=[subnet.id],
        launch_template={"id": template.id, "version": "1"},
        **on(ignore_changes=["desiredCapacity"]),
    )
    balancer = aws.lb.LoadBalancer(
        "balancer", load_balancer_type="network", internal=True, subnets=[subnet.id], **on()
    )
    targets = aws.lb.TargetGroup("targets", port=6443, protocol="TCP", vpc_id=vpc.id, **on())
    aws.lb.Listener(
        "listener",
        load_balancer_arn=balancer.arn,
        port=6443,
        protocol="TCP",
        default_actions=[{"type": "forward", "target_group_arn": targets.arn}],
        **on(),
    )
    zone = aws.route53.Zone("zone", name="lab.internal", **on())
    aws.route53.Record(
        "record", zone_id=zone.id, name="a.lab.internal", type="A", ttl=60, records=["10.0.1.5"], **on()
    )
    bucket = aws.s3.Bucket("bucket", bucket="lab", force_destroy=True, **on())
    aws.s3.BucketObjectv2(
        "file", bucket=bucket.id, key="file", source=pulumi.FileAsset(config.require("file")), **on()
    )
    aws.s3.BucketObject("text", bucket=bucket.id, key="text", source=pulumi.StringAsset("text"), **on())
    aws.ssm.Parameter(
        "parameter", name="/lab/key", type="SecureString", value=config.require_secret("key"), **on()
    )
    pulumi.export("vpc", vpc.id)


def import_and_fail():
    import pulumi
    import pulumi_aws as aws

    aws.ssm.Parameter(
        "found",
        name="found",
        type="SecureString",
        value="a-found-value",
        opts=pulumi.ResourceOptions(import_="found"),
    )
    # The group is made first, and adding its rule then fails.
    aws.ec2.SecurityGroup(
        "half", ingress=[{"protocol": "tcp", "from_port": 1, "to_port": 1, "security_groups": ["sg-0123"]}]
    )
    aws.iam.Role(
        "deprecated", managed_policy_arns=[], assume_role_policy='{"Version": "2012-10-17", "Statement": []}'
    )


@pytest.fixture(scope="module")
def endpoint():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
        server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
        server.start()
        yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        server.stop()


def client(service, endpoint):
    keys = {"aws_access_key_id": "lab", "aws_secret_access_key": "lab"}
    return boto3.client(service, "eu-west-1", endpoint_url=endpoint, **keys)


def make_project(tmp_path, endpoint, program):
    (tmp_path / "__main__.py").write_text(f"{inspect.getsource(program)}\n{program.__name__}()")
    return engine.Project.create(
        tmp_path, "test", engine.environment(tmp_path, aws_endpoint=endpoint), tmp_path
    )


def test_life_cycle(tmp_path, endpoint):
    project = make_project(tmp_path, endpoint, every_kind)
    config = {"sternpost:file": "first", "sternpost:key": engine.Secret("a-secret-value")}
    (tmp_path / "first").write_text("content")
    project.write_config(config)
    project.run("up", "--yes")
    assert "a-secret-value" not in project.run("stack", "export").stdout
    assert client("s3", endpoint).get_object(Bucket="lab", Key="file")["Body"].read() == b"content"
    outputs = project.outputs()
    assert "eu-west-1a" in outputs["zones"]

    ec2 = client("ec2", endpoint)
    assert {"Key": "team", "Value": "lab"} in ec2.describe_vpcs(VpcIds=[outputs["vpc"]])["Vpcs"][0]["Tags"]
    ec2.create_tags(
        Resources=[outputs["vpc"]], Tags=[{"Key": key, "Value": "theirs"} for key in ("a.b", "c")]
    )
    project.run("refresh", "--yes", "--skip-preview")

    (tmp_path / "first").write_text("other content")
    project.write_config(config | {"sternpost:zone": "eu-west-1b", "sternpost:tokens": "optional"})
    changes = {
        step["urn"].rpartition("::")[2]: (step["op"], sorted(step.get("detailedDiff") or []))
        for step in project.preview()["steps"]
        if step["op"] != "same"
    }
    changes.pop("bucket", None)  # plain moto drops the tags of a new bucket
    assert changes == {
        "vpc": ("update", ["tags.c", "tagsAll.c"]),
        "file": ("update", ["source"]),
        "template": ("update", ["metadataOptions.httpTokens"]),
        "volume": ("replace", ["availabilityZone"]),
    }

    project.run("destroy", "--yes", "--skip-preview")
    assert outputs["vpc"] not in str(ec2.describe_vpcs())


def test_import_and_partial_state(tmp_path, endpoint):
    client("ssm", endpoint).put_parameter(Name="found", Type="SecureString", Value="a-found-value")
    project = make_project(tmp_path, endpoint, import_and_fail)
    project.write_config({"aws:region": "eu-west-1"})
    result = project.run("up", "--yes", "--skip-preview", "--continue-on-error", check=False)
    state = project.run("stack", "export").stdout
    resources = {
        item["urn"].rpartition("::")[2]: item for item in json.loads(state)["deployment"]["resources"]
    }
    assert result.returncode
    assert "managed_policy_arns is deprecated" in result.stdout
    assert "InvalidGroup.NotFound" in resources["half"]["initErrors"][0], result.stdout
    assert resources["found"]["id"] == "found"
    assert "a-found-value" not in state + result.stdout

    project.write_config({"aws:region": "eu-west-1", "aws:allowedAccountIds": ["111111111111"]})
    with pytest.raises(engine.EngineError, match="account ID not allowed"):
        project.preview()


def a_parameter():
    import pulumi_aws as aws

    aws.ssm.Parameter("one", type="String", value="text")


def test_a_call_outlasts_two_failed_tries(tmp_path, request):
    moto, tries = DomainDispatcherApplication(create_backend_app), []

    def failing(environ, start_response):
        if environ.get("HTTP_X_AMZ_TARGET", "").endswith("PutParameter"):
            tries.append(environ["HTTP_AMZ_SDK_INVOCATION_ID"])
            if len(tries) <= 2:
                return Response(status=503)(environ, start_response)
        return moto(environ, start_response)

    server = listen("127.0.0.1", 0, failing)
    request.addfinalizer(server.shutdown)
    project = make_project(tmp_path, f"http://127.0.0.1:{server.port}", a_parameter)
    project.write_config({"aws:region": "eu-west-1"})
    project.run("up", "--yes", "--skip-preview")
    assert tries == tries[:1] * 3
