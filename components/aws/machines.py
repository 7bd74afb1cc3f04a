"""Everything in AWS that lies under a cluster. etcd and kubeadm then reach its machines like any others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pulumi
import pulumi_aws as aws
import pulumi_tls as tls

from sternpost.config.aws import Aws
from sternpost.config.kubernetes import Addon, Kubernetes
from sternpost.config.kubernetes import WorkerPool as PoolSettings
from sternpost.config.stack import Stack
from sternpost.protocol.boot import cluster_tag, private_dns_name, token_parameter
from sternpost.protocol.kubernetes import BALANCER_CHECK
from sternpost.protocol.spec import AwsSpec, Store
from sternpost.remote.bundle import agent_bundle
from sternpost.remote.login import Login
from sternpost.render.aws import addons, policies
from sternpost.render.aws.user_data import USER, key_files

from ..machine import Machine, NodeState
from ..steps import write_files
from .backup_bucket import BackupBucket, BackupBucketArgs
from .boot_store import BootStore, BootStoreArgs
from .context import AwsContext
from .dns import Dns, DnsArgs
from .durable_node import DurableNode, DurableNodeArgs
from .image import choose_image
from .launch import Fleet
from .load_balancer import LoadBalancer, LoadBalancerArgs
from .lookups import explained
from .network import Network, NetworkArgs
from .security_groups import SecurityGroups, SecurityGroupsArgs
from .worker_pool import WorkerPool, WorkerPoolArgs


@dataclass(frozen=True)
class AwsMachinesArgs:
    stack: Stack
    deployed_image: dict[str, str] | None = None  # `image` of the last run
    deployed_pool_images: Mapping[str, dict[str, str]] = field(default_factory=dict)
    hashed_keys: Sequence[str] | None = None  # see BootConfigArgs


class AwsMachines(pulumi.ComponentResource):
    """Depend on a machine's `depends_on`, never on this: `remember` and `add_pool` add to it later."""

    def __init__(self, name: str, args: AwsMachinesArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("sternpost:index:AwsMachines", name, None, opts)
        stack = self._stack = args.stack
        settings = self._aws = stack.aws or Aws()
        child = self._child = pulumi.ResourceOptions(parent=self)
        context = self._context = AwsContext(stack.name, settings, _account(settings, self))
        self._network = Network(stack.name, NetworkArgs(context, stack.zones), child)
        self._firewall = SecurityGroups(
            stack.name, SecurityGroupsArgs(context, self._network, stack.etcd, stack.kubernetes), child
        )
        self._key = tls.PrivateKey(f"{stack.name}-ssh-key", algorithm="ED25519", opts=child)
        store = BootStore(f"{stack.name}-boot", BootStoreArgs(context, agent_bundle()), child)
        self.image = choose_image(settings.image, args.deployed_image, self)
        self._fleet = Fleet(
            context, store, self.image, self._key.public_key_openssh, self._network.routes, args.hashed_keys
        )
        pools = stack.kubernetes.worker_pools if stack.kubernetes else {}
        self._pool_settings = {name: _for_pool(settings, pool) for name, pool in pools.items()}
        self.pool_images = {
            name: choose_image(
                self._pool_settings[name].image,
                args.deployed_pool_images.get(name),
                self,
                f"kubernetes.workerPools.{name}.image",
            )
            for name, pool in pools.items()
            if pool.image
        }
        #: By path. On Flatcar there is one more, which does no harm on another system.
        self.key_files = self._key.public_key_openssh.apply(
            lambda key: {
                path: text
                for one in (settings, *self._pool_settings.values())
                for path, text in key_files(one, key).items()
            }
        )
        self._bastion = self._add_bastion() if settings.bastion else None

        self.machines: dict[str, Machine] = {}
        self.bastion_address = self._bastion.public_address if self._bastion else None
        # These stay empty in a stack that has no members of its own, or no Kubernetes.
        self.etcd_names: dict[str, list[pulumi.Input[str]]] = {}
        self.etcd_endpoint: pulumi.Output[str] | None = None  # of etcd's load balancer
        self.backup_store: pulumi.Output[Store] = pulumi.Output.from_input(Store())
        self.api_endpoint: pulumi.Output[str] = pulumi.Output.from_input("")
        self.addons: dict[str, Addon] = {}
        self._token_parameter: pulumi.Input[str] = ""
        self._target_group: pulumi.Input[str] = ""
        if stack.etcd.members:
            self._add_members()
        if stack.kubernetes:
            self._add_control_planes(stack.kubernetes)
        self.aws_spec = pulumi.Output.all(self._token_parameter, self._target_group).apply(
            lambda known: AwsSpec(context.account.region, settings.cloud_controller.enabled, *known)
        )
        self.register_outputs({})

    def add_pool(self, name: str, state: NodeState, after: Sequence[pulumi.Resource]) -> WorkerPool:
        pools = self._stack.kubernetes.worker_pools if self._stack.kubernetes else {}
        context = replace(self._context, aws=self._pool_settings[name])
        args = WorkerPoolArgs(
            replace(self._fleet, context=context, image=self.pool_images.get(name, self.image)),
            name,
            pools[name],
            self._network.private_subnets,
            self._firewall.ids("kubernetes", "services"),
            state,
            after,
        )
        return WorkerPool(f"{self._stack.name}-{name}-pool", args, self._child)

    def _add_bastion(self) -> DurableNode:
        zone, subnet_id = next(iter(self._network.public_subnets.items()))
        args = DurableNodeArgs(
            self._fleet,
            "bastion",
            zone,
            subnet_id,
            self._firewall.ids("bastion"),
            self._aws.instance_types.bastion,
            self._aws.root_volume_gib,
            hostname="bastion",
            public=True,
            disposable=True,
            attached=self._aws.attach.bastion,
        )
        bastion = DurableNode(f"{self._stack.name}-bastion", args, self._child)
        # It has no spec to hold these. A later instance gets them in its user data.
        login = self._login(bastion, bastion.public_address or bastion.address, None)
        files = self._key.public_key_openssh.apply(lambda key: key_files(self._aws, key))
        write_files(bastion, f"{self._stack.name}-bastion-keys", login, files, [bastion.group])
        return bastion

    def _add_members(self) -> None:
        stack, settings, context = self._stack, self._aws, self._context
        bucket_args = BackupBucketArgs(context, protect=stack.data_protection)
        self.backup_store = BackupBucket(f"{stack.name}-backups", bucket_args, self._child).store
        permissions = self.backup_store.apply(
            lambda store: policies.member(context.account, store.bucket, stack.etcd)
        )
        domain = settings.domain or f"{stack.name}.internal"
        shared_names: list[pulumi.Input[str]] = [domain]  # a client that finds etcd by SRV asks for this
        balancer = None
        if settings.etcd_load_balancer:
            balancer_args = LoadBalancerArgs(
                context, self._network, 2379, self._firewall.ids("etcd-balancer")
            )
            balancer = LoadBalancer(f"{stack.name}-etcd", balancer_args, self._child)
            self.etcd_endpoint = balancer.endpoint
            shared_names.append(balancer.dns_name)
        for name, member in sorted(stack.etcd.members.items()):
            args = DurableNodeArgs(
                self._fleet,
                name,
                str(member.zone),
                self._network.private_subnets[str(member.zone)],
                self._firewall.ids("etcd"),
                member.instance_type or settings.instance_types.etcd,
                settings.root_volume_gib,
                hostname=name,
                volume=settings.etcd_volume,
                protect_volume=stack.data_protection and not member.retired,
                permissions=permissions,
                load_balancer=balancer,
                attached=settings.attach.etcd,
            )
            self._add_machine(args)
            self.etcd_names[name] = [f"{name}.{domain}", *shared_names]
        addresses = {name: self.machines[name].address for name in stack.etcd.active_members}
        Dns(stack.name, DnsArgs(context, self._network.vpc_id, domain, addresses), self._child)

    def _add_control_planes(self, kubernetes: Kubernetes) -> None:
        stack, settings = self._stack, self._aws
        balancer_args = LoadBalancerArgs(
            self._context,
            self._network,
            6443,
            self._firewall.ids("api-balancer"),
            public=settings.api_load_balancer == "public",
            health_path=BALANCER_CHECK,
            # Every kubelet and kubeconfig holds its name, and a new one would have another.
            protect=stack.data_protection,
        )
        balancer = LoadBalancer(f"{stack.name}-api", balancer_args, self._child)
        self.api_endpoint, self._target_group = balancer.endpoint, balancer.target_group_arn
        if own := settings.api_name:
            balancer.add_name(own.name, own.zone_id)
        account = self._context.account
        self.addons = addons.presets(
            settings, stack.name, account.region, kubernetes.version, len(kubernetes.control_planes)
        )
        permissions = self._fleet.store.bucket.apply(
            lambda bucket: policies.control_plane(account, bucket, stack.name, settings)
        )
        # Control planes go first at a destroy, so that none publishes a token after this is deleted.
        token = [self._add_token_parameter()] if kubernetes.worker_pools else []
        for name, node in sorted(kubernetes.control_planes.items()):
            args = DurableNodeArgs(
                self._fleet,
                name,
                str(node.zone),
                self._network.private_subnets[str(node.zone)],
                self._firewall.ids("kubernetes", "services", "control-plane"),
                node.instance_type or settings.instance_types.control_plane,
                settings.root_volume_gib,
                permissions=permissions,
                load_balancer=balancer,
                # The driver's chart cannot put its controller on the host's network.
                metadata_hops=2 if settings.ebs_csi_driver.enabled else 1,
                instance_tags={cluster_tag(stack.name): "owned"},
                depends_on=token,
                attached=settings.attach.control_plane,
            )
            self._add_machine(args)

    def _add_token_parameter(self) -> pulumi.Resource:
        store = self._fleet.store
        path = store.bucket.apply(token_parameter)
        opts = pulumi.ResourceOptions(parent=self, ignore_changes=["value"])
        parameter = store.secret(f"{self._stack.name}-join-token", path, "not published yet", opts)
        self._token_parameter = parameter.name
        made: pulumi.Resource = parameter
        return made

    def _add_machine(self, args: DurableNodeArgs) -> None:
        node = DurableNode(f"{self._stack.name}-{args.node}", args, self._child)
        bastion, region = self._bastion, self._context.account.region
        jump = self._login(bastion, bastion.public_address or bastion.address, None) if bastion else None
        self.machines[args.node] = Machine(
            name=args.node,
            address=node.address,
            login=self._login(node, node.address, jump),
            node_name=node.address.apply(lambda address: private_dns_name(address, region)),
            revision=node.revision,
            remember=node.remember,
            # A group waits for its own routes, volume and listener.
            depends_on=[node.group, *([bastion.group] if bastion else []), *self._firewall.groups.values()],
            component=node.pulumi_resource_name,
        )

    def _login(
        self, node: DurableNode, host: pulumi.Input[str], bastion: pulumi.Input[Login] | None
    ) -> pulumi.Output[Login]:
        parts = pulumi.Output.all(
            host=host, host_key=node.host_key, private_key=self._key.private_key_openssh, bastion=bastion
        )
        return pulumi.Output.secret(parts.apply(lambda known: Login(user=USER, **known)))


def _for_pool(settings: Aws, pool: PoolSettings) -> Aws:
    image = pool.image.over(settings.image) if pool.image else settings.image
    return settings.model_copy(update={"image": image, "tags": settings.tags | pool.tags})


def _account(settings: Aws, parent: pulumi.Resource) -> policies.Account:
    """Asked before any resource is declared, so that credentials of the wrong account create nothing."""
    opts = pulumi.InvokeOptions(parent=parent)
    with explained("AWS does not say whose credentials these are; check them, and aws:region"):
        caller = aws.get_caller_identity(opts=opts)
        region = aws.get_region(opts=opts).region
    for key, wanted, found in (
        ("accountId", settings.account_id, caller.account_id),
        ("region", settings.region, region),
    ):
        if wanted not in (None, found):
            raise pulumi.RunError(
                f"aws.{key} is {wanted}, but the AWS provider works in {found}; "
                "change your credentials, aws:region or that key"
            )
    return policies.Account(caller.account_id, region, caller.arn.split(":")[1])
