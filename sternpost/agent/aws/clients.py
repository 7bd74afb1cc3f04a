"""AWS clients that use the instance's role."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from ...protocol.errors import StepError


@contextlib.contextmanager
def client(service: str, region: str) -> Iterator[Any]:
    """A client whose failures end the step with AWS's own words."""
    session = botocore.session.Session()
    session.set_config_variable("metadata_service_num_attempts", 3)
    config = Config(
        connect_timeout=5,
        read_timeout=30,
        retries={"mode": "standard", "total_max_attempts": 5},
        s3={"addressing_style": "path" if os.environ.get("AWS_ENDPOINT_URL") else "virtual"},
    )
    try:
        yield session.create_client(service, region_name=region, config=config)
    except (BotoCoreError, ClientError) as error:
        raise StepError(f"AWS ({service}): {error}") from error


def object_exists(region: str, bucket: str, key: str) -> bool:
    """Lists, because S3 answers a read of a missing key like a read that is not allowed."""
    with client("s3", region) as s3:
        found = s3.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1).get("Contents", [])
    return any(each["Key"] == key for each in found)


def read_parameters(region: str, parameters: dict[str, str]) -> dict[str, str]:
    """Replaces each parameter's name with its value."""
    with client("ssm", region) as ssm:
        return {
            key: ssm.get_parameter(Name=name, WithDecryption=True)["Parameter"]["Value"]
            for key, name in parameters.items()
        }


def read_parameter(region: str, name: str) -> str:
    return read_parameters(region, {name: name})[name]
