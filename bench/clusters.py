"""Three members of sternpost's, and beside them three with stock flags."""

from concurrent.futures import ThreadPoolExecutor

from lab import running, stacks, supplies
from lab.hosts import Host
from lab.processes import wait_until
from sternpost.protocol import paths

TLS = f"--cacert={paths.ETCD_PKI}/ca.crt --cert={paths.ETCD_PKI}/client.crt --key={paths.ETCD_PKI}/member.key"
OURS, STOCK = 2379, 12379
_STOCK_DATA = "/var/lib/stock-etcd"


def prepare(members: tuple[str, ...]) -> None:
    running.start("lab")
    running.add_hosts(members)


def build(members: tuple[str, ...], continuous: bool = True, **settings: object) -> None:
    config, project = stacks.etcd_alone(members), running.project(create=True)
    config["etcd"] |= {"backup": stacks.s3_store("bench") | {"continuous": continuous}, **settings}
    project.write_config(stacks.namespaced(config))
    project.run(*running.UP)


def etcdctl(port: int, arguments: str) -> str:
    endpoints = ",".join(f"https://{stacks.address_of(name)}:{port}" for name in stacks.MEMBERS)
    return f"etcdctl {TLS} --endpoints={endpoints} {arguments}"


def _url(name: str, port: int) -> str:
    return f"https://{stacks.address_of(name)}:{port}"


def start_stock(snapshot: str = "") -> None:
    """With the same program and certificates as ours, and no other flag."""
    peers = ",".join(f"{name}={_url(name, STOCK + 1)}" for name in stacks.MEMBERS)
    program = paths.program_folder("etcd", supplies.versions().etcd) / "etcd"

    def start(name: str) -> None:
        host, client, peer = Host(name), _url(name, STOCK), _url(name, STOCK + 1)
        flags = [f"--name={name}", f"--data-dir={_STOCK_DATA}", f"--initial-cluster={peers}"]
        flags.append(f"--initial-advertise-peer-urls={peer}")
        if snapshot:
            host.run(f"etcdutl snapshot restore {snapshot} {' '.join(flags)}", timeout=900)
        flags += [f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
        flags.append(f"--listen-peer-urls={peer}")
        for prefix, certificate in (("", "server"), ("peer-", "peer")):
            files = {"cert": f"{certificate}.crt", "key": "member.key", "trusted-ca": "ca.crt"}
            flags += [f"--{prefix}{kind}-file={paths.ETCD_PKI}/{file}" for kind, file in files.items()]
            flags.append(f"--{prefix}client-cert-auth")
        host.run(f"systemd-run --unit=stock-etcd {program} {' '.join(flags)}")
        read = f"etcdctl {TLS} --endpoints={client} get none --write-out=json"
        wait_until(f"the stock etcd on {name}", lambda: host.run(read, check=False), 300)

    with ThreadPoolExecutor(len(stacks.MEMBERS)) as pool:
        list(pool.map(start, stacks.MEMBERS))


def remove_stock() -> None:
    for name in stacks.MEMBERS:
        Host(name).run(f"systemctl stop stock-etcd && rm -r {_STOCK_DATA}")
