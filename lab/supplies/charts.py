"""Helm repositories. The first holds the lab's pod network, which stands in for flannel."""

from pathlib import Path

from . import tools
from .cache import run
from .tree import published

_CHART = Path(__file__).parent / "network-chart"


def write_repository(folder: Path, chart: Path) -> None:
    helm = tools.program("helm")
    run([helm, "package", chart, "--destination", folder])
    run([helm, "repo", "index", folder])


def publish_charts() -> None:
    recipe = [path.read_text() for path in sorted(_CHART.rglob("*.yaml"))]
    published("charts", recipe, lambda part: write_repository(part / "charts", _CHART))
