"""`sternpost init`: a small Pulumi project that uses the installed sternpost."""

import importlib.metadata
import json
import os
import shlex
from pathlib import Path
from typing import Annotated
from urllib.parse import urlencode

import typer

from ..protocol.errors import StepError
from ..protocol.spec import Json
from .common import explained

_TEMPLATES = Path(__file__).with_name("project")


def requirement(origin: Json) -> str:
    """The line of requirements.txt for the source that a direct_url.json describes.

    The extra holds Pulumi and its providers at the versions that this source was tested with.
    """
    url, fragment = origin["url"], {}
    if origin.get("dir_info", {}).get("editable"):
        return f"--editable {url}[tested]"
    if vcs := origin.get("vcs_info"):
        url = url.replace("file:///", "file://localhost/")  # the pip of Python 3.11 demands a host
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if digest := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragment["sha256"] = digest
    if "subdirectory" in origin:
        fragment["subdirectory"] = origin["subdirectory"]
    return f"sternpost[tested] @ {url}" + (f"#{urlencode(fragment, safe='/')}" if fragment else "")


def _origin() -> Json:
    # A checkout's egg-info may be found first, and it names no source.
    for found in importlib.metadata.distributions(name="sternpost"):
        if text := found.read_text("direct_url.json"):
            return dict(json.loads(text))
    raise StepError(
        "this installation does not record its source, and the bare name would fetch someone else's package "
        "from PyPI; install sternpost from its git URL or from a wheel's path"
    )


def _write(folder: Path, files: dict[str, str]) -> None:
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise StepError(f"{folder} already has {', '.join(taken)}; nothing was written. Name a new folder")
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
            if name.endswith(".sh"):
                (folder / name).chmod(0o755)
    except OSError as error:
        raise StepError(f"{error.filename} cannot be written: {error.strerror}") from None


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Made if it is missing.", show_default=False)],
    aws: Annotated[bool, typer.Option("--aws", help="Create the machines on EC2.")] = False,
) -> None:
    """Write a Pulumi project with its workflows, for existing hosts or for AWS. Overwrites nothing."""
    templates = {
        "Pulumi.yaml": "Pulumi.yaml",
        "Pulumi.dev.yaml": "aws.yaml" if aws else "hosts.yaml",
        "__main__.py": "main.py.in",
        ".gitignore": "gitignore",
    }
    workflows = (path.relative_to(_TEMPLATES) for path in (_TEMPLATES / "github").rglob("*.*"))
    templates |= {f".{path}": str(path) for path in sorted(workflows)}
    files = {name: (_TEMPLATES / template).read_text() for name, template in templates.items()}
    with explained():
        origin = _origin()
        warning = "# sternpost is not on PyPI: the bare name would fetch someone else's package."
        _write(folder, files | {"requirements.txt": f"{warning}\n{requirement(origin)}\n"})
    steps = [
        f"cd {shlex.quote(str(folder.absolute()))}",
        "python3 -m venv .venv && .venv/bin/pip install -r requirements.txt",
        "pulumi stack init dev",
        f"$EDITOR Pulumi.dev.yaml    # {'your address, region and zones' if aws else 'your hosts'}",
        ".venv/bin/sternpost check Pulumi.dev.yaml",
        ".venv/bin/sternpost report",
        "pulumi up --parallel 64",
    ]
    typer.echo("\n  ".join([f"Wrote a project in {folder}. Next:", *steps]))
    if origin["url"].startswith("file:"):
        typer.echo("requirements.txt names a path on this machine. To share the project, use a URL there.")
