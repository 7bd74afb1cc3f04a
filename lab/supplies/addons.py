"""Upstream's own add-ons: images of programs built from their Go modules, and the charts in those modules."""

from pathlib import Path

from . import charts, golang, images, oci
from .oci import Image, Layer
from .tree import published


def _publish(module: golang.Module, program: str, image: str, chart: str) -> None:
    programs, root = module.programs(), images.userland()
    layers = [images.base_layer(root), Layer({program: programs / program})]
    built = Image(image, [f"v{module.version}"], layers, {"Entrypoint": [f"/{program}"]})

    def build(part: Path) -> None:
        oci.write_images(part, [built])
        charts.write_repository(part / "charts" / chart, module.source() / "charts" / chart)

    published(chart, built, build)


def publish_metrics_server() -> None:
    _publish(golang.METRICS_SERVER, "metrics-server", "metrics-server/metrics-server", "metrics-server")


def publish_cloud_controller() -> None:
    name = "aws-cloud-controller-manager"
    _publish(golang.CLOUD_CONTROLLER, name, "provider-aws/cloud-controller-manager", name)
