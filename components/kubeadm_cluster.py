"""Kubernetes by kubeadm, on machines that are reached over SSH, with its etcd elsewhere."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pulumi
from pulumi_command import local, remote

from sternpost.config.kubernetes import Addon, Kubernetes, Worker, WorkerPool
from sternpost.protocol import messages as m
from sternpost.protocol import steps
from sternpost.protocol.codec import digest, encode
from sternpost.protocol.rules import revision
from sternpost.protocol.spec import AwsSpec, Spec
from sternpost.protocol.steps import Request, Step
from sternpost.render import node as render
from sternpost.render.network import pod_network
from sternpost.render.site import Site

from .addons import Addons, AddonsArgs
from .machine import Machine, NodeState
from .pki import Pair, Pki
from .steps import After, NodeSteps, local_step, remember_offline, resolved, result_of

Steps = Sequence[remote.Command | local.Command]


@dataclass(frozen=True)
class EtcdAccess:
    endpoints: pulumi.Input[list[str]]
    ca_cert: pulumi.Output[str]
    client: Pair
    serving: Sequence[pulumi.Resource] = ()  # before any control plane starts
    settled: Sequence[pulumi.Resource] = ()  # before any control plane restarts


class Group(Protocol):
    group_name: pulumi.Output[str]
    revision: pulumi.Output[str]


@dataclass(frozen=True)
class KubeadmClusterArgs:
    settings: Kubernetes
    machines: Mapping[str, Machine]  # one for each control plane and named worker
    pki: Pki
    etcd: EtcdAccess
    site: Site | None = None
    endpoint: pulumi.Input[str] | None = None  # default: `settings.endpoint`
    addons: Mapping[str, Addon] = field(default_factory=dict)  # beside those of the settings
    aws: pulumi.Input[AwsSpec] | None = None
    add_pool: Callable[[str, NodeState, Sequence[pulumi.Resource]], Group] | None = None
    # A worker gets a new token when its ticket changes. That of an interrupted run may have expired.
    join_tickets: Mapping[str, str] = field(default_factory=dict)


class KubeadmCluster(pulumi.ComponentResource):
    """Stages, joins and repairs all at once, then changes control planes singly and workers in batches."""

    def __init__(
        self, name: str, args: KubeadmClusterArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("sternpost:index:KubeadmCluster", name, None, opts)
        self._name, self._args, self._site = name, args, args.site or Site(name)
        settings, pki = args.settings, args.pki
        self.endpoint = pulumi.Output.from_input(args.endpoint or settings.endpoint or "")
        self._facts = pulumi.Output.all(
            owner=pki.owner, endpoint=self.endpoint, ca_cert=pki.kubernetes_ca.cert, aws=args.aws
        )
        shared = self._control_plane_secrets()
        control_planes = self._stage(settings.control_planes, shared)
        workers = self._stage(settings.workers, {})
        self._admins = [node.machine for node in control_planes]

        self._nonce = self._intent()

        # No host is special: the step finds out from etcd whether there is anything left to init.
        init = control_planes[0].run(
            "", steps.KUBEADM_INIT, m.Empty(), after=args.etcd.serving, name=f"{name}-kubeadm-init"
        )
        joins = [
            node.run("control-plane-join", steps.CONTROL_PLANE_JOIN, m.Empty(), after=[init])
            for node in control_planes
        ]
        taints = [
            node.run("taint", steps.TAINT, m.Empty(), after=[join])
            for node, join in zip(control_planes, joins, strict=True)
        ]
        joined = [*taints, *(self._join_worker(node, init) for node in workers)]
        network = pod_network(settings)
        networks = {"pod-network": network} if network else {}
        connected = [*joined, *self._install("network", networks, [init])]
        self.node_names = [
            self._node_name(args.machines[node])
            for node in sorted(settings.control_planes | settings.workers)
        ]
        last: Steps = [
            self._admin(
                steps.REMOVE_NODES,
                m.WantedNodes(wanted=[resolved(one) for one in self.node_names]),
                connected,
            )
        ]

        for node in control_planes:
            last = [
                node.renew_machine(
                    node.run("apply", steps.CONTROL_PLANE_APPLY, m.Empty(), after=[*last, *args.etcd.settled])
                )
            ]
        pools: Steps = []
        for pool in sorted(settings.worker_pools):
            pools = [self._pool(pool, last, pools)]
        size = settings.rollout.worker_batch_size
        for start in range(0, len(workers), size):
            last = [self._roll_worker(node, last) for node in workers[start : start + size]]
        addons = {**args.addons, **settings.addons}
        last = [*last, *pools, *self._install("addon", addons, [*last, *pools])]

        given = m.RolloutEnd(
            kubeProxy=digest(settings.kube_proxy),
            encryptionKey=resolved(pki.encryption_key_name) if settings.encrypt_secrets else "",
            addons=sorted(networks | addons),
            pools=sorted(settings.worker_pools),
        )
        #: Done when the whole cluster runs these settings.
        self.done = self._admin(steps.FINISH_ROLLOUT, given, last)
        self.kubeconfig = pki.admin_kubeconfig(self._site.cluster, self.endpoint)
        self.register_outputs({"endpoint": self.endpoint, "kubeconfig": self.kubeconfig})

    def _intent(self) -> pulumi.Output[str]:
        """The nonce of the steps for the whole cluster: after any edit, a revert too, they all run."""
        args = self._args
        settings = [args.settings.model_dump(), {name: one.model_dump() for name, one in args.addons.items()}]
        revisions = [args.machines[name].revision for name in sorted(args.settings.control_planes)]
        summed = pulumi.Output.all(*revisions).apply(lambda known: digest(settings, known))
        if self._site.secret_values:
            summed = pulumi.Output.secret(summed)
        return local.Command(
            f"{self._name}-intent",
            create='echo "$(date +%s)-$$"',
            stdin=summed,
            logging=local.Logging.NONE,
            opts=pulumi.ResourceOptions(parent=self),
        ).stdout

    def _control_plane_secrets(self) -> dict[str, pulumi.Output[str]]:
        etcd, secrets = self._args.etcd, self._args.pki.control_plane_secrets()
        if not self._args.settings.encrypt_secrets:
            del secrets["encryption.yaml"]
        return secrets | {
            "etcd-ca.crt": etcd.ca_cert,
            "etcd-client.crt": etcd.client.cert,
            "etcd-client.key": etcd.client.key,
        }

    @staticmethod
    def _node_name(machine: Machine) -> pulumi.Input[str]:
        return machine.name if machine.node_name == "" else machine.node_name

    def _proxy_secret(self) -> dict[str, pulumi.Output[str]]:
        settings, site = self._args.settings, self._site
        inside = [settings.pod_subnet, settings.service_subnet, ".svc", f".{settings.dns_domain}"]
        text = self.endpoint.apply(
            lambda endpoint: site.proxy_environment([endpoint.rpartition(":")[0], *inside])
        )
        return {"proxy.env": pulumi.Output.secret(text)} if site.proxy else {}

    def _spec(
        self, name: str, entry: Worker | WorkerPool, machine: Machine | None = None
    ) -> pulumi.Output[Spec]:
        settings, site = self._args.settings, self._site
        spec = pulumi.Output.all(
            facts=self._facts,
            etcd=self._args.etcd.endpoints if name in settings.control_planes else [],
            place={"node_name": self._node_name(machine), "address": machine.address} if machine else {},
        ).apply(
            lambda known: render.node(
                site,
                settings,
                render.ClusterFacts(etcd_endpoints=known["etcd"], **known["facts"]),
                name=name,
                entry=entry,
                **known["place"],
            )
        )
        apart = {"addons", "network", "workers", "control_planes"}
        is_secret = site.secret_values and site.holds_secret(
            [settings.model_dump(exclude=apart), entry.model_dump(), site.mirrors.model_dump()]
        )
        return pulumi.Output.secret(spec) if is_secret else spec

    def _stage(self, entries: Mapping[str, Worker], shared: dict[str, pulumi.Output[str]]) -> list[NodeSteps]:
        staged = []
        for name, entry in sorted(entries.items()):
            machine, secrets = self._args.machines[name], shared | self._proxy_secret()
            spec = self._spec(name, entry, machine)
            if machine.offline:
                remember_offline(machine, spec, secrets)
            else:
                staged.append(
                    NodeSteps(
                        self,
                        f"{self._name}-{name}",
                        "kubernetes",
                        machine,
                        self._args.pki.owner,
                        spec,
                        secrets,
                    )
                )
        return staged

    def _admin(self, step: Step[Request, Any], given: Request, after: After, name: str = "") -> local.Command:
        return local_step(
            self, f"{self._name}-{name or step.name}", step, self._admins, given, after, nonce=self._nonce
        )

    def _install(self, kind: str, addons: Mapping[str, Addon], after: Steps) -> Steps:
        args = AddonsArgs(addons, self._admins, self._site, after, self._nonce)
        return (
            Addons(f"{self._name}-{kind}", args, pulumi.ResourceOptions(parent=self)).installed
            if addons
            else []
        )

    def _join_worker(self, node: NodeSteps, init: remote.Command) -> remote.Command:
        machine = node.machine
        token = local_step(
            self,
            f"{self._name}-{machine.name}-join-token",
            steps.JOIN_TOKEN,
            [machine, *self._admins],
            m.NodeName(node=resolved(self._node_name(machine))),
            [init],
            triggers={"after": node.nonce, "ticket": self._args.join_tickets.get(machine.name)},
            additional_secret_outputs=["stdout"],
        )
        return node.run("worker-join", steps.WORKER_JOIN, m.Token(token=resolved(result_of(token))))

    def _roll_worker(self, node: NodeSteps, after: After) -> local.Command:
        machine, entry = node.machine, self._args.settings.workers[node.machine.name]
        given = m.WorkerLabels(
            node=resolved(self._node_name(machine)),
            labels=render.labels(machine.name, entry),
            taints=render.taints(entry),
        )
        return local_step(
            self,
            f"{self._name}-{machine.name}-apply",
            steps.ROLL_WORKER,
            [machine, *self._admins],
            given,
            after,
            triggers={"after": node.nonce},
        )

    def _pool(self, name: str, after: Steps, previous: Steps) -> local.Command:
        assert self._args.add_pool, "worker pools need AWS"
        entry = self._args.settings.worker_pools[name]
        spec = self._spec(name, entry)
        group = self._args.add_pool(
            name, NodeState(spec.apply(lambda known: encode(known, indent=1)), self._proxy_secret()), after
        )
        summed = pulumi.Output.all(spec, group.revision).apply(lambda known: revision(*known))
        pool = pulumi.Output.all(group.group_name, pulumi.Output.unsecret(summed)).apply(
            lambda known: m.Pool(name, known[0], known[1], render.labels(name, entry), render.taints(entry))
        )
        given = m.PoolRoll(pool=resolved(pool), batchSize=self._args.settings.rollout.worker_batch_size)
        return self._admin(steps.ROLL_POOL, given, [*after, *previous], f"{name}-roll")
