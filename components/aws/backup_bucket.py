"""The bucket for etcd's backups. It outlives the stack."""

from dataclasses import dataclass

import pulumi
import pulumi_aws as aws

from sternpost.protocol.spec import Store

from .context import AwsContext, name_prefix


@dataclass(frozen=True)
class BackupBucketArgs:
    context: AwsContext
    protect: bool


class BackupBucket(pulumi.ComponentResource):
    def __init__(self, name: str, args: BackupBucketArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("sternpost:index:BackupBucket", name, None, opts)
        # The settings are kept too: deleting them would switch them off in the bucket that stays.
        kept = pulumi.ResourceOptions(parent=self, retain_on_delete=True)
        bucket = aws.s3.Bucket(
            name,
            bucket_prefix=name_prefix(name),
            tags=args.context.tags(name),
            opts=kept.merge(pulumi.ResourceOptions(protect=args.protect)),
        )
        aws.s3.BucketServerSideEncryptionConfiguration(
            f"{name}-encryption",
            bucket=bucket.id,
            rules=[{"apply_server_side_encryption_by_default": {"sse_algorithm": "AES256"}}],
            opts=kept,
        )
        versioning = aws.s3.BucketVersioning(
            f"{name}-versioning", bucket=bucket.id, versioning_configuration={"status": "Enabled"}, opts=kept
        )
        aws.s3.BucketLifecycleConfiguration(
            f"{name}-lifecycle",
            bucket=versioning.bucket,
            rules=[
                {
                    "id": "deleted-backups",
                    "status": "Enabled",
                    "filter": {"prefix": ""},
                    "noncurrent_version_expiration": {"noncurrent_days": 7},
                    "expiration": {"expired_object_delete_marker": True},
                    "abort_incomplete_multipart_upload": {"days_after_initiation": 1},
                }
            ],
            opts=kept,
        )
        self.store: pulumi.Output[Store] = pulumi.Output.all(bucket.id, versioning.id).apply(
            lambda known: Store(bucket=known[0], region=args.context.account.region)
        )
        self.register_outputs({"bucket": bucket.id})
