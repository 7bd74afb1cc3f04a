"""`sternpost check`: validates a stack file offline."""

import json
from pathlib import Path
from typing import Annotated

import typer


def check(
    file: Annotated[Path, typer.Argument(help="A stack file, such as Pulumi.dev.yaml.", show_default=False)],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the config with defaults, without secrets.")
    ] = False,
) -> None:
    """Validate a stack file offline. Exits with 2 if it has mistakes."""
    from ..config.load import ConfigError, load_file  # here, so that `--help` does not wait for pydantic

    try:
        loaded = load_file(file)
    except ConfigError as error:
        typer.echo(error, err=True)
        raise typer.Exit(2) from None
    for warning in loaded.warnings:
        typer.echo(f"warning: {warning}", err=True)
    typer.echo(json.dumps(loaded.normalized, indent=2) if as_json else f"{file} is valid.")
