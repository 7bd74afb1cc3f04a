"""Three etcd members and a Kubernetes API behind the `machine` fixture, faked where the agent leaves it."""

import json
from subprocess import CompletedProcess
from urllib.parse import urlsplit

from sternpost.agent import lock, state, system
from sternpost.agent.etcd.client import Etcd, peer_url
from sternpost.agent.https import UnreachableError
from sternpost.agent.kube import api, node, static_pods

A, B, C = (f"192.0.2.{last}" for last in (11, 12, 13))
CP_A, CP_B, CP_C = (f"192.0.2.{last}" for last in (21, 22, 23))


class Surroundings:
    def __init__(self, machine, monkeypatch):
        self.machine = machine
        self.members = {A: "etcd-a", B: "etcd-b", C: "etcd-c"}
        self.down = set()  # addresses of members and API servers
        self.leader, self.sizes, self.alarms = A, {"dbSize": 10, "dbSizeInUse": 10}, []
        self.asked = []  # every etcd call, with the address that answered it
        self.hooks = []
        monkeypatch.setattr(Etcd, "call", lambda etcd, path, **body: self._call(etcd, path, body))
        monkeypatch.setattr(system.subprocess, "run", self._run)
        monkeypatch.setattr(api, "request", self._request)
        monkeypatch.setattr(node, "request", lambda *_: (200, "ok"))
        # These two would read this machine's own processes.
        monkeypatch.setattr(static_pods, "_processes", lambda _: [])
        monkeypatch.setattr(static_pods, "wait_until_serving", lambda _: self._run(["wait-until-serving"]))

    def on(self, words, effect):
        """Once, in the next command or etcd call that begins so. If it returns text, a command fails."""
        self.hooks.append((words.split(), effect))

    def unlock(self):
        self.machine.etcd.delete_all(lock.PREFIX)

    def occupy_lock(self):
        lock.take(self.machine.etcd, "another", "reboot", wait=0)

    def lock_holders(self):
        return [place.holder for place in lock.queue(self.machine.etcd)]

    def ran(self, words):
        return self.machine.calls(*words.split())

    def called(self, path):
        return [address for one, address in self.asked if one == path]

    def add_node(self, name, address="", *, ready=True, labels=None, annotations=None):
        labels = {api.NAME_LABEL: name} | (labels or {})
        self.machine.add_node(name, address, labels=labels, annotations=annotations or {})
        found = self.machine.nodes[name]
        found["spec"] = {"providerID": f"aws:///zone/i-{name}"}
        found["status"]["nodeInfo"] = {"bootID": "boot", "kubeletVersion": "v1.37.4"}
        self.set_ready(name, ready)

    def set_ready(self, name, ready):
        self.machine.nodes[name]["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]

    def cordoned(self):
        return [name for name, one in self.machine.nodes.items() if one["spec"].get("unschedulable")]

    def _fire(self, words):
        for hook in self.hooks:
            if words[: len(hook[0])] == hook[0]:
                self.hooks.remove(hook)
                return hook[1]()
        return None

    def _run(self, words, **_):
        self.machine.ran.append(words)
        if isinstance(failure := self._fire(words), str):
            return CompletedProcess(words, 1, "", failure)
        if words[:3] == ["kubectl", "patch", "node"]:
            patch = next(word for word in words if word.startswith("--patch="))
            _merge(self.machine.nodes[words[3]], json.loads(patch.removeprefix("--patch=")))
        if words[:3] == ["kubectl", "delete", "node"]:
            del self.machine.nodes[words[3]]
        facts = "ActiveState=active\nSubState=running\nMainPID=1\nNRestarts=0"
        return CompletedProcess(words, 0, facts if words[:2] == ["systemctl", "show"] else "ok", "")

    def _request(self, url, _):
        if urlsplit(url).hostname in self.down:
            return 500, ""
        return 200, json.dumps({"gitVersion": f"v{state.staged('kubernetes').kubernetes.version}"})

    def _call(self, etcd, path, body):
        addresses = [urlsplit(url).hostname for url in etcd.urls]
        address = next((one for one in addresses if one in self.members and one not in self.down), None)
        if address is None:
            raise UnreachableError(f"{addresses[-1]} does not answer")
        self.asked.append((path, address))
        self._fire([path])
        if path.startswith(("kv/", "lease/")) and path != "kv/compaction":
            return self.machine.etcd.call(path, **body)
        if path == "cluster/member/list":
            members = self.members.items()
            return {
                "members": [{"ID": _id(at), "name": name, "peerURLs": [peer_url(at)]} for at, name in members]
            }
        if path == "cluster/member/remove":
            self.members = {at: name for at, name in self.members.items() if _id(at) != body["ID"]}
        if path == "maintenance/status":
            header = {"cluster_id": "1", "member_id": _id(address), "revision": "9"}
            facts = {"leader": _id(self.leader), "version": state.staged("etcd").etcd.version}
            return {"header": header, "errors": self.alarms, **facts, **self.sizes}
        return {}


def _id(address):
    return address.rpartition(".")[2]


def _merge(found, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            _merge(found.setdefault(key, {}), value)
        elif value is None:
            found.pop(key, None)
        else:
            found[key] = value
