"""`sternpost backup`: takes, lists and verifies backups, and exports the keys that open them."""

import os
from pathlib import Path
from typing import Annotated

import typer
import yaml

from ..agent.spec import Json
from ..agent.system import StepError, say
from ..operator.stack import Deployment, read_deployment
from .common import StackOption, explained, table, when, with_members


def backup(
    stack: StackOption = None,
    show_list: Annotated[bool, typer.Option("--list", help="List the backups, the freshest first.")] = False,
    verify: Annotated[
        bool, typer.Option("--verify", help="Restore one into a scratch etcd and read it.")
    ] = False,
    name: Annotated[
        str | None, typer.Option("--name", help="The one to verify. Default: the freshest.")
    ] = None,
    export_keys: Annotated[
        Path | None, typer.Option(help="Write the keys that a restore needs to a new file.")
    ] = None,
) -> None:
    """Take a backup now."""
    from ..operator import ssh  # paramiko is slow to import

    with explained():
        if export_keys:
            _export(read_deployment(stack), export_keys)
        elif show_list:
            rows = [
                (one["name"], when(one["taken_at"]), one["revision"], ", ".join(one["on"]))
                for one in listed(with_members(stack))
            ]
            typer.echo(table(("NAME", "TAKEN", "REVISION", "SEEN BY"), *rows))
        elif verify or name:
            deployment = with_members(stack)
            chosen = find(listed(deployment), name)
            result = ssh.call(deployment.members[chosen["on"][0]], "backup-test", {"name": chosen["name"]})
            typer.echo(
                f"{result['name']}: {result['error'] or str(result['keys']) + ' keys restored and read'}"
            )
            raise typer.Exit(1 if result["error"] else 0)
        else:
            typer.echo(
                ssh.call_any(
                    list(with_members(stack).members.values()), "backup", {"reason": "manual"}, seconds=10
                )
            )


def listed(deployment: Deployment) -> list[Json]:
    """With directories, each member has backups of its own."""
    from ..operator import ssh

    found: dict[str, Json] = {}
    failures = []
    for member, login in deployment.members.items():
        try:
            for one in ssh.call(login, "backup-list", dial=3):
                found.setdefault(one["name"], one | {"on": []})["on"].append(member)
        except StepError as error:
            failures.append(f"{member}: {error}")
    if len(failures) == len(deployment.members):
        raise StepError("\n".join(["no member can list the backups:", *failures]))
    for failure in failures:
        say(failure)
    return sorted(
        found.values(), key=lambda one: (one["epoch"], one["revision"], one["taken_at"]), reverse=True
    )


def find(backups: list[Json], name: str | None) -> Json:
    if chosen := next((one for one in backups if name in (None, one["name"])), None):
        return chosen
    raise StepError(
        f"there is no backup {name}; see `sternpost backup --list`" if name else "there is no backup"
    )


def _export(deployment: Deployment, target: Path) -> None:
    if not deployment.restore_keys:
        raise StepError("this stack has no key for its backups yet; run `pulumi up` first")
    try:
        with open(target, "x", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            yaml.safe_dump(deployment.restore_keys, file)
    except OSError as error:
        raise StepError(f"{target} cannot be created: {error.strerror}") from None
    typer.echo(f"Wrote {target}. It opens the cluster and its backups: keep it in a vault, apart from them.")
