"""`sternpost ssh`, `etcdctl` and `tunnel`, as a user types them."""

import subprocess

from lab import network
from lab.hosts import Host
from lab.processes import wait_until
from sternpost.remote import openssh

TEXT = "$(a) `b` 'c' \"d\" %h ü"


def check(stack):
    assert stack.sternpost("ssh", "cp-b", "hostname").strip() == Host("cp-b").run("hostname")
    assert stack.sternpost("ssh", "etcd-a", "cat; exit 7", stdin=TEXT, status=7) == TEXT

    stack.sternpost("etcdctl", "put", "/typed", TEXT)
    assert stack.sternpost("etcdctl", "--member=etcd-c", "get", "/typed", "--print-value-only") == f"{TEXT}\n"
    assert stack.sternpost("etcdctl", "endpoint", "health", "--cluster").count("is healthy") == 3

    command = [*network.ENTER, "sternpost", "tunnel", "--port=16443"]
    place = {"env": stack.project.env, "cwd": stack.project.folder}
    with subprocess.Popen(command, **place, stdout=subprocess.PIPE, text=True) as tunnel:
        try:
            assert "is open" in tunnel.stdout.readline()
            _, *advice = tunnel.stdout.readline().split()
            assert "--server=https://127.0.0.1:16443" in advice and " Ready " in stack.kubectl(*advice)
            assert "Address already in use" in stack.sternpost("tunnel", "--port=16443", status=255)
        finally:
            tunnel.terminate()

    def agents():
        return subprocess.run(["pgrep", "-f", "^ssh-agent .*KnownHostsCommand"], capture_output=True).stdout

    wait_until("the agents that held the key to end", lambda: not agents(), 30)


def refusal_of(login):
    done = subprocess.run([*network.ENTER, *openssh.command(login), "true"], capture_output=True, text=True)
    assert done.returncode == 255
    return done.stderr
