"""One stack file's whole cluster: machines, keys, etcd and Kubernetes."""

import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pulumi
from pulumi_command import local

from sternpost.config.changes import refusals
from sternpost.config.hosts import Node
from sternpost.config.load import Loaded
from sternpost.deployed import Deployed, successor
from sternpost.protocol.errors import StepError
from sternpost.remote.login import Login
from sternpost.remote.logins import login_of
from sternpost.render.site import Site

from .etcd_cluster import EtcdCluster, EtcdClusterArgs
from .kubeadm_cluster import EtcdAccess, KubeadmCluster, KubeadmClusterArgs
from .machine import Machine
from .pki import Pair, Pki, PkiArgs

if TYPE_CHECKING:
    from .aws_machines import AwsMachines


@dataclass(frozen=True)
class ClusterArgs:
    config: Loaded
    deployed: Deployed = field(default_factory=Deployed)  # the last run's `deployed` output


class Cluster(pulumi.ComponentResource):
    def __init__(self, name: str, args: ClusterArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        stack, settled = args.config.stack, args.config.settled
        if args.deployed.settings and (refused := refusals(args.deployed.settings, settled)):
            raise pulumi.RunError("\n".join(["this change is refused:", *refused]))
        super().__init__("sternpost:index:Cluster", name, None, opts)
        self._stack, self._child = stack, pulumi.ResourceOptions(parent=self)
        self._record = successor(args.deployed, stack, settled, int(time.time()))
        is_flatcar = bool(stack.aws and stack.aws.image.os == "flatcar")
        self._site = Site(
            stack.name, stack.mirrors, stack.proxy, stack.upkeep, is_flatcar, tuple(args.config.secret_values)
        )
        # It does nothing, but puts the changed settings into every preview, for `sternpost report`.
        local.Command(
            f"{name}-settings", create="true", stdin=json.dumps(settled, indent=1), opts=self._child
        )

        self._aws = self._aws_machines(name) if stack.aws else None
        pki_args = PkiArgs(
            stack.pki,
            bool(stack.etcd.members),
            bool(stack.kubernetes),
            stack.data_protection,
            self._record.issued_at,
        )
        self.pki = Pki(name, pki_args, self._child)
        self._members = self._machines(stack.etcd.members)
        self.etcd = self._etcd(f"{name}-etcd") if stack.etcd.members else None
        self._nodes = (
            self._machines(stack.kubernetes.control_planes | stack.kubernetes.workers)
            if stack.kubernetes
            else {}
        )
        self.kubernetes = self._kubernetes(f"{name}-k8s") if stack.kubernetes else None

        done = [self.kubernetes.done] if self.kubernetes else []
        if self.etcd and done:  # so that the newest backup never needs a key that is about to be dropped
            done = [self.etcd.back_up("after-new-key", "rotation", self.pki.encryption_key_name, done)]
        ends = [*done, *([self.etcd.remove_departed(done)] if self.etcd else [])]
        #: What a program exports. `deployed` and `operations` must keep these names.
        self.outputs = self._outputs([end.stdout for end in ends])
        self.register_outputs({})

    def _aws_machines(self, name: str) -> "AwsMachines":
        from .aws_machines import AwsMachines, AwsMachinesArgs  # pulumi_aws is slow to import

        return AwsMachines(name, AwsMachinesArgs(self._stack, self._record.image), self._child)

    def _login(self, entry: Node) -> Login:
        try:
            return login_of(self._stack.ssh, entry)
        except StepError as error:
            raise pulumi.RunError(str(error)) from None

    def _machines(self, entries: Mapping[str, Node]) -> dict[str, Machine]:
        if aws := self._aws:
            return {name: aws.machines[name] for name in entries}
        return {
            name: Machine(
                name,
                entry.address or "",
                self._login(entry),
                generation=entry.generation,
                offline=entry.offline,
            )
            for name, entry in entries.items()
        }

    def _etcd(self, name: str) -> EtcdCluster:
        args = EtcdClusterArgs(self._stack.etcd, self._members, self.pki, self._site, defer_removal=True)
        if self._aws and self._stack.aws:
            size = self._stack.aws.etcd_volume.size_gib
            args = replace(
                args, server_names=self._aws.etcd_names, backup_store=self._aws.backup_store, volume_gib=size
            )
        return EtcdCluster(name, args, self._child)

    def _etcd_access(self, version: str) -> EtcdAccess:
        if etcd := self.etcd:
            backup = etcd.back_up("before-kubernetes-upgrade", "upgrade", version)
            client = self.pki.etcd_client("kube-apiserver")
            return EtcdAccess(etcd.endpoints, self.pki.etcd_trust, client, [etcd.serving], [backup])
        tls = self._stack.etcd.external_tls
        assert tls
        client = Pair(
            pulumi.Output.from_input(tls.client_cert), pulumi.Output.secret(tls.client_key.get_secret_value())
        )
        return EtcdAccess(self._stack.etcd.external_endpoints, pulumi.Output.from_input(tls.ca_cert), client)

    def _kubernetes(self, name: str) -> KubeadmCluster:
        settings = self._stack.kubernetes
        assert settings
        access = self._etcd_access(settings.version)
        args = KubeadmClusterArgs(
            settings, self._nodes, self.pki, access, self._site, join_tickets=self._record.join_tickets
        )
        if aws := self._aws:
            args = replace(
                args, endpoint=aws.api_endpoint, addons=aws.addons, aws=aws.aws_spec, add_pool=aws.add_pool
            )
        return KubeadmCluster(name, args, self._child)

    def _outputs(self, ends: list[pulumi.Output[str]]) -> dict[str, Any]:
        record = asdict(self._record)
        if self._aws:
            record["image"] = self._aws.image
        outputs: dict[str, Any] = {"etcdEndpoints": self._stack.etcd.external_endpoints}
        if self.etcd:
            client = self.pki.etcd_client("operator")
            record["cluster_id"], outputs["etcdEndpoints"] = self.etcd.cluster_id, self.etcd.endpoints
            outputs["etcdClient"] = pulumi.Output.secret({"ca": self.pki.etcd_trust, **vars(client)})
        if self._aws and self._aws.etcd_endpoint:
            outputs["etcdLoadBalancer"] = self._aws.etcd_endpoint
        if self._aws and self._aws.bastion_address:
            outputs["bastion"] = self._aws.bastion_address
        if self.kubernetes:
            outputs |= {"kubeconfig": self.kubernetes.kubeconfig, "apiEndpoint": self.kubernetes.endpoint}
        # Only after the last step, so that a failed run leaves the old record. As text, it keeps its types.
        record_text = pulumi.Output.all(record, *ends).apply(
            lambda known: json.dumps(known[0], sort_keys=True)
        )
        outputs["deployed"] = pulumi.Output.secret(record_text)  # or it would fill every run's output
        outputs["operations"] = pulumi.Output.secret(self._operations())
        return outputs

    def _operations(self) -> dict[str, Any]:
        """What the `sternpost` command needs to reach the hosts."""
        stack, kubernetes = self._stack, self._stack.kubernetes

        def logins(machines: Mapping[str, Machine], names: Mapping[str, object]) -> dict[str, Any]:
            return {
                name: pulumi.Output.from_input(machines[name].login).apply(asdict) for name in sorted(names)
            }

        retired = {name: entry for name, entry in stack.etcd.members.items() if entry.retired}
        former = {
            name: asdict(
                login_of(
                    stack.ssh.model_copy(update={"accept_unknown_host_keys": True}),
                    Node.model_validate(entry),
                )
            )
            for name, entry in self._record.former_hosts.items()
            if "[secret]" not in entry.values()
        }
        return {
            "owner": self.pki.owner,
            "members": logins(self._members, stack.etcd.active_members),
            "control_planes": logins(self._nodes, kubernetes.control_planes if kubernetes else {}),
            "workers": logins(self._nodes, kubernetes.workers if kubernetes else {}),
            "former": former | logins(self._members, retired),
            "node_names": self.kubernetes.node_names if self.kubernetes else [],
            "restore_keys": self.pki.restore_keys(),
        }
