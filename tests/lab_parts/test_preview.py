"""`make preview`: the stack files of the repository, through the real engine and provider."""

import subprocess
import sys

import pytest
import yaml

from lab.layout import CHECKOUT


@pytest.mark.tools
@pytest.mark.parametrize("stack", ["dev", "prod"])
def test_a_stack_file_previews_against_the_simulated_aws(stack):
    output = subprocess.check_output([sys.executable, "-m", "lab", "preview", stack], cwd=CHECKOUT, text=True)
    for step in ("cp-a-certificate-copy", "kubeadm-init", "cp-a-control-plane-join", "cp-a-taint"):
        assert f"command:remote:Command {stack}-k8s-{step} create" in output
    assert f"aws:ebs:Volume {stack}-etcd-a-volume create" in output


@pytest.mark.tools
def test_so_does_one_that_names_an_account_and_a_vpc(tmp_path):
    document = yaml.safe_load((CHECKOUT / "Pulumi.dev.yaml").read_text())
    subnets = {f"{kind}Subnets": {"eu-west-1a": f"subnet-0{kind}"} for kind in ("private", "public")}
    document["config"]["sternpost:aws"] |= {"accountId": "111122223333", "vpc": {"id": "vpc-0own", **subnets}}
    (file := tmp_path / "Pulumi.own.yaml").write_text(yaml.safe_dump(document))
    output = subprocess.check_output([sys.executable, "-m", "lab", "preview", file], cwd=CHECKOUT, text=True)
    assert "aws:ebs:Volume own-etcd-a-volume create" in output and "aws:ec2:Vpc " not in output
