"""What an account refuses: quotas, and a default EBS key of the customer's that Auto Scaling may not use."""

from typing import Any

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models import EC2Backend
from moto.ec2.models.instance_types import INSTANCE_TYPES
from moto.ec2.responses.elastic_block_store import ElasticBlockStore
from moto.kms.models import kms_backends
from moto.servicequotas.models import ServiceQuotasBackend

from .. import account
from .amending import Method, amends

ADDRESSES, VCPUS = "L-0263D0A3", "L-1216C47A"
# A new account has as many addresses, but far fewer vCPUs.
_USUAL = {ADDRESSES: 5, VCPUS: 256}
_OTHER = 64
SCALING_ROLE = "role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling"


def quotas(ec2: Any) -> dict[str, int]:
    found: dict[str, int] = vars(ec2).setdefault("lab_quotas", dict(_USUAL))
    return found


@amends(ServiceQuotasBackend)
def get_service_quota(original: Method, service: Any, service_code: str, quota_code: str) -> Any:
    if service_code != "ec2":
        return original(service, service_code, quota_code)
    value = quotas(account.ec2_in(service.region_name)).get(quota_code, _OTHER)
    return {"ServiceCode": service_code, "QuotaCode": quota_code, "Value": float(value)}


@amends(EC2Backend)
def allocate_address(original: Method, ec2: Any, *args: Any, **kwargs: Any) -> Any:
    if len(ec2.addresses) >= quotas(ec2)[ADDRESSES]:
        raise EC2ClientError("AddressLimitExceeded", "The maximum number of addresses has been reached.")
    return original(ec2, *args, **kwargs)


@amends(EC2Backend, "_create_default_encryption_key")
def _make_awss_own_key(original: Method, ec2: Any) -> Any:
    _key(ec2, arn := original(ec2)).key_manager = "AWS"
    return arn


@amends(ElasticBlockStore)
def get_ebs_default_kms_key_id(_: None, call: Any) -> Any:
    return ActionResult({"KmsKeyId": call.ec2_backend.default_kms_key_id or "alias/aws/ebs"})


def _key(ec2: Any, arn: str) -> Any:
    return kms_backends[account.ACCOUNT][ec2.region_name].keys.get(arn.rpartition("/")[2])


def is_customers(ec2: Any, key_arn: str | None) -> bool:
    return bool(key_arn) and getattr(_key(ec2, key_arn or ""), "key_manager", "") != "AWS"


def check_launch(ec2: Any, instance_type: str, is_encrypted: bool) -> None:
    types = [instance_type, *(one.instance_type for one in ec2.all_instances() if one.state != "terminated")]
    if sum(INSTANCE_TYPES[one]["VCpuInfo"]["DefaultVCpus"] for one in types) > quotas(ec2)[VCPUS]:
        message = (
            f"You have requested more vCPU capacity than your current vCPU limit of {quotas(ec2)[VCPUS]}"
        )
        raise EC2ClientError("VcpuLimitExceeded", message)
    if is_encrypted and is_customers(ec2, ec2.default_kms_key_id):
        key = _key(ec2, ec2.default_kms_key_id)
        if SCALING_ROLE not in " ".join(
            [key.policy, *(one.grantee_principal for one in key.grants.values())]
        ):
            raise EC2ClientError("Client.InvalidKMSKey.InvalidState", "The KMS key provided is not usable")
