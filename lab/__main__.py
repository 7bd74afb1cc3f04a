"""`python -m lab`: starts, uses and breaks the lab."""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
import yaml

from . import conformance, engine, network, running, smoke
from .aws import control
from .hosts import Host
from .layout import CHECKOUT
from .running import LabError
from .supplies import releases

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
_PASS_THROUGH = {"ignore_unknown_options": True, "allow_interspersed_args": False}


def _host(name: str) -> Host:
    running.require_root()
    if name not in (names := [host.name for host in Host.all()]):
        raise LabError(f"the lab has no host {name}; it has {', '.join(names) or 'none'}")
    return Host(name)


def _become(command: list[str]) -> NoReturn:
    project = running.project()
    os.chdir(project.folder)
    os.execvpe(
        network.ENTER[0], [*network.ENTER, *command], project.env | {"TERM": os.environ.get("TERM", "dumb")}
    )


@app.command()
def up(stack: Annotated[str, typer.Argument(help="lab or lab-aws")] = "lab") -> None:
    """Installs what is missing, starts the lab, and runs `pulumi up` in it."""
    if stack not in ("lab", "lab-aws"):
        raise LabError(f"the lab's stacks are lab and lab-aws, not {stack}")
    running.require_root()
    started = time.monotonic()
    is_wanted = (running.current_stack(), running.current_versions()) == (stack, releases.chosen())
    if is_wanted and running.project().stack_file.exists():
        project = running.project()
    else:
        print("Starting the lab.", flush=True)
        project, _ = running.build(stack)
    project.run(*running.UP, echo=True)
    running.save_kubeconfig(project)
    print("Checking that a pod reaches a Service on another node.", flush=True)
    smoke.check(running.KUBECONFIG)
    print(smoke.kubectl(running.KUBECONFIG, "get", "nodes"))
    print(
        f"\nThe cluster works, after {time.monotonic() - started:.0f} s.\n"
        f"Its stack file is {project.stack_file}. Try:\n"
        "  .venv/bin/python -m lab exec kubectl get pods -A\n"
        "  .venv/bin/python -m lab exec sternpost status\n"
        "  .venv/bin/python -m lab kill etcd-a\n"
        "  make down"
    )


@app.command("conformance")
def run_conformance(
    focus: Annotated[str, typer.Option(help="A regular expression for the tests' names.")] = "",
    jobs: Annotated[int, typer.Option(min=1, help="How many tests run at once.")] = 4,
) -> None:
    """Runs Kubernetes' conformance tests on the shipped versions. Starts such a lab if none runs."""
    os.environ[releases.VARIABLE] = "current"
    up("lab")
    if not conformance.run(focus, jobs):
        raise typer.Exit(1)


@app.command()
def down() -> None:
    """Destroys the lab, and leaves nothing running or mounted."""
    running.down()


def _for_the_simulated_account(stack_file: Path, endpoint: str) -> dict[str, Any]:
    """It gets a VPC of the stack's id, and the stack loses its account's id and its image's."""
    config: dict[str, Any] = yaml.safe_load(stack_file.read_bytes())["config"]
    for aws in (block for key, block in config.items() if key.rpartition(":")[2] == "aws" and block):
        aws.pop("accountId", None)
        (aws.get("image") or {}).pop("id", None)
        if vpc := aws.get("vpc"):
            region = aws.get("region") or config["aws:region"]
            control.add_vpc(vpc["id"], aws.get("vpcCidr", "10.0.0.0/16"), region, endpoint=endpoint)
    return config


@app.command()
def preview(stack: Annotated[str, typer.Argument()] = "dev") -> None:
    """Previews Pulumi.STACK.yaml, or a file, against a simulated, empty AWS account. Needs no root."""
    from .aws.api import serving

    stack_file = Path(stack) if stack.endswith(".yaml") else CHECKOUT / f"Pulumi.{stack}.yaml"
    if not stack_file.exists():
        raise LabError(f"there is no {stack_file.name}")
    stack = stack_file.stem.removeprefix("Pulumi.")
    with tempfile.TemporaryDirectory() as folder, serving() as endpoint:
        env = engine.environment(Path(folder, "home"), aws_endpoint=endpoint)
        project = engine.Project.create(Path(folder, "project"), stack, env)
        project.write_config(_for_the_simulated_account(stack_file, endpoint))
        project.run("preview", echo=True)


@app.command("exec", context_settings=_PASS_THROUGH)
def execute(command: list[str]) -> None:
    """Runs a command inside the lab's network, with pulumi, kubectl and sternpost ready."""
    running.require_root()
    _become(command)


@app.command(context_settings=_PASS_THROUGH)
def ssh(host: str, command: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """A root shell on a host, or one command. It enters the host directly, so a cut one answers too."""
    if not (pid := _host(host).pid()):
        raise LabError(f"{host} is off")
    shell = ["bash", "-lc", " ".join(command)] if command else ["bash", "-l"]
    os.execvpe(
        "nsenter",
        ["nsenter", f"--target={pid}", "--all", *shell],
        {"PATH": "/usr/sbin:/usr/bin", "HOME": "/root"},
    )


@app.command()
def kill(host: str) -> None:
    """Powers a host off. On lab-aws, terminates its instance."""
    found = _host(host)
    if running.current_stack() == "lab-aws":
        with network.entered():
            control.terminate(host)
        return
    found.kill()


@app.command()
def start(host: str) -> None:
    """Powers a host on."""
    _host(host).start()


@app.command()
def wipe(host: str) -> None:
    """Empties the etcd data of a host that is off."""
    _host(host).wipe()


@app.command()
def cut(host: str) -> None:
    """Cuts a host off from the network."""
    _host(host).cut()


@app.command()
def mend(host: str) -> None:
    """Ends a cut."""
    _host(host).mend()


if __name__ == "__main__":
    try:
        if os.geteuid() == 0:  # later commands go on with the versions that the lab has
            os.environ.setdefault(releases.VARIABLE, running.current_versions())
        app()
    except (LabError, RuntimeError, TimeoutError) as error:
        sys.exit(f"lab: {error}")
