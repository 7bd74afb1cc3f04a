"""What pulumi-aws adds to the Terraform provider, and the fence that keeps it on the simulated AWS."""

import os
import random
from typing import Any
from urllib.parse import urlsplit

from pulumi.runtime.proto import provider_pb2

from ..layout import GATEWAY
from .bridge import Bridge
from .fence import is_simulated_aws
from .names import TerraformType, snake_case
from .server import Failure, diff_response, name_of, rpc
from .values import Properties, decode

# Any other setting could name another endpoint, a proxy or the user's own credentials.
ALLOWED_SETTINGS = {
    "allowedAccountIds",
    "defaultTags",
    "forbiddenAccountIds",
    "ignoreTags",
    "maxRetries",
    "region",
    "s3UsePathStyle",
    "skipCredentialsValidation",
    "skipMetadataApiCheck",
    "skipRegionValidation",
    "skipRequestingAccountId",
}
# The property that Pulumi fills in and its longest value, where they are not "name" and 255.
AUTO_NAMES = {
    "aws_iam_instance_profile": ("name", 128),
    "aws_iam_role": ("name", 64),
    "aws_key_pair": ("keyName", 255),
    "aws_lb": ("name", 32),
    "aws_lb_target_group": ("name", 32),
    "aws_s3_bucket": ("bucket", 63),
}
DEFAULTS = {
    "aws_route53_zone": {"comment": "Managed by Pulumi"},
    "aws_security_group": {"description": "Managed by Pulumi"},
}
DNS_RECORD = "aws_route53_record"
FILLED_IN = "__defaults"  # the inputs that the program did not give


class AwsBridge(Bridge):
    def provider_environment(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": _endpoint(),
            "AWS_ACCESS_KEY_ID": os.environ.get("AWS_ACCESS_KEY_ID", ""),
            "AWS_SECRET_ACCESS_KEY": os.environ.get("AWS_SECRET_ACCESS_KEY", ""),
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            # The provider's own switch for replayed tests. It drops the pauses between polls.
            "VCR_MODE": "REPLAY_ONLY",
            "VCR_PATH": os.devnull,
        }

    def provider_settings(self, given: Properties) -> Properties:
        endpoint = _endpoint()
        if refused := given.keys() - ALLOWED_SETTINGS:
            raise Failure(f"the lab's aws plugin does not take the setting {', '.join(sorted(refused))}")
        return {
            "region": os.environ.get("AWS_REGION"),
            # Go's SDK drops some answers of a server this near, even twice in a row (see aws/server.py).
            # The provider's own 25 tries would hide a real error of the simulation for many minutes.
            "maxRetries": 5,
            **given,
            "s3UsePathStyle": True,
            "skipMetadataApiCheck": True,
            # A request for any other host ends at the simulation too. S3 Control, for one, puts the
            # account's id before the endpoint's host.
            "httpProxy": endpoint,
            "httpsProxy": endpoint,
            "noProxy": urlsplit(endpoint).hostname,
        }

    @rpc
    def DiffConfig(self, request: Any) -> Any:
        old, new = decode(request.olds).get("region"), decode(request.news).get("region")
        if old and new and old != new:
            return diff_response({"region": "UPDATE_REPLACE"}, ["region"], diffs=["region"])
        return provider_pb2.DiffResponse()

    def with_defaults(self, kind: TerraformType, request: Any, inputs: Properties) -> Properties:
        defaults = dict(DEFAULTS.get(kind.name, {}))
        key, longest = _auto_name(kind)
        if key and key not in inputs and f"{key}Prefix" not in inputs:
            old = decode(request.olds)
            fresh = f"{name_of(request.urn)}-{random.Random(request.randomSeed).getrandbits(28):07x}"
            defaults[key] = old[key] if key in old.get(FILLED_IN, []) else fresh
            if len(defaults[key]) > longest:
                raise Failure(f"could not make instance of '{key}': {defaults[key]} is longer than {longest}")
        return {**defaults, **inputs, FILLED_IN: sorted(defaults.keys() - inputs.keys())}

    def deletes_before_replacing(self, kind: TerraformType, inputs: Properties) -> bool:
        """Two resources cannot share a name that the program chose."""
        key, _ = _auto_name(kind)
        return kind.name == DNS_RECORD or (key in inputs and key not in inputs.get(FILLED_IN, []))


def _auto_name(kind: TerraformType) -> tuple[str, int]:
    key, longest = AUTO_NAMES.get(kind.name, ("name", 255))
    field = kind.shape.fields.get(snake_case(key))
    return (key, longest) if field and field.is_input and kind.name != DNS_RECORD else ("", 0)


def _endpoint() -> str:
    url = os.environ.get("AWS_ENDPOINT_URL", "")
    if not is_simulated_aws(url):
        raise Failure(f"the lab's aws plugin needs AWS_ENDPOINT_URL on loopback or {GATEWAY}, not {url!r}")
    return url
