"""Previews: of the production stack, with nothing to do, and with many workers."""

import subprocess
import tempfile
import time
from pathlib import Path

import yaml

from lab import engine, network, running, stacks, supplies
from lab.layout import CHECKOUT, RUN

from .measuring import Figures, pair, seconds

_SMALLEST_PROGRAM = """import pulumi_aws, pulumi_tls
pulumi_aws.ssm.Parameter("one", type="String", value="one")
pulumi_tls.PrivateKey("one", algorithm="ECDSA")
"""
_PRESETS = ("cloudController", "ebsCsiDriver", "clusterAutoscaler")
_HOST_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEB"


def _production() -> stacks.Config:
    """Pulumi.prod.yaml, with the lab's versions and network, and without the AWS charts."""
    config = yaml.safe_load((CHECKOUT / "Pulumi.prod.yaml").read_bytes())["config"]
    lab = stacks.namespaced(stacks.on_aws())
    config["sternpost:aws"] |= lab["sternpost:aws"] | {name: {} for name in _PRESETS}
    config["sternpost:aws"].pop("accountId", None)
    config["sternpost:etcd"] |= {"version": supplies.versions().etcd, "quotaMib": 512}
    config["sternpost:kubernetes"] |= stacks.kubernetes()
    for pool in config["sternpost:kubernetes"]["workerPools"].values():
        pool["minSize"] = 1
    return dict(config, **{"sternpost:mirrors": lab["sternpost:mirrors"]})


def _preview_seconds(project: engine.Project) -> float:
    return seconds(lambda: project.run("preview", "--expect-no-changes", "--parallel=64"))


def production() -> Figures:
    project, _ = running.build("lab-aws")
    config = _production()
    project.write_config(config)
    project.run(*running.UP)
    (RUN / "smallest").mkdir()
    (RUN / "smallest/__main__.py").write_text(_SMALLEST_PROGRAM)
    smallest = engine.Project.create(
        RUN / "smallest", "smallest", project.env, RUN / "smallest", network.ENTER
    )
    smallest.write_config({"aws:region": config["aws:region"]})
    smallest.run(*running.UP)
    figures = pair("preview", lambda: _preview_seconds(project), lambda: _preview_seconds(smallest))

    log = RUN / "commands.log"
    log.touch()
    project.env["STERNPOST_LAB_SSH_LOG"] = str(log)
    figures |= pair(
        "noop", lambda: seconds(lambda: project.run(*running.UP)), lambda: _preview_seconds(project)
    )
    return figures | {"noop_commands": len(log.read_text().splitlines())}


def _session_bytes(session: int) -> int:
    listed = subprocess.run(["ps", "-e", "-o", "pid=,ppid=,rss="], capture_output=True, text=True).stdout
    rows = [[int(word) for word in line.split()] for line in listed.splitlines()]
    family = {session}
    while children := {pid for pid, parent, _ in rows if parent in family} - family:
        family |= children
    return 1024 * sum(size for pid, _, size in rows if pid in family)


def scale() -> Figures:
    """A first preview, which reaches no host, so the workers need not exist."""
    peaks: list[int] = []

    def preview(workers: int) -> float:
        def node(number: int) -> stacks.Config:
            return {"host": f"192.0.2.{number}", "hostKey": _HOST_KEY}

        kubernetes = {
            "version": supplies.versions().kubernetes,
            "endpoint": "192.0.2.250",
            "controlPlanes": {f"cp-{number}": node(240 + number) for number in range(3)},
            "workers": {f"w-{number}": node(1 + number) for number in range(workers)},
        }
        members = {f"etcd-{number}": node(230 + number) for number in range(3)}
        etcd = {"version": supplies.versions().etcd, "members": members}
        project.write_config(stacks.namespaced({"etcd": etcd, "kubernetes": kubernetes}))
        started = time.monotonic()
        command = project.command("preview", "--parallel=64")
        log = project.folder / "preview.log"
        with log.open("w") as output, subprocess.Popen(command, env=project.env, stdout=output) as process:
            while True:
                try:
                    process.wait(0.5)
                    break
                except subprocess.TimeoutExpired:
                    peaks.append(_session_bytes(process.pid))
        if process.returncode:
            raise RuntimeError(f"the preview with {workers} workers failed:\n{log.read_text()[-2000:]}")
        return time.monotonic() - started

    with tempfile.TemporaryDirectory() as folder:
        project = engine.Project.create(
            Path(folder, "project"), "scale", engine.environment(Path(folder, "home"))
        )
        return pair("scale", lambda: preview(200), lambda: preview(20)) | {
            "scale_megabytes": max(peaks) / 1e6
        }
