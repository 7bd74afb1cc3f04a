"""Writes images as files at the paths of the OCI distribution API, with one store of blobs for all."""

import hashlib
import io
import json
import tarfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from .tree import sha256

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
_PATH = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"


@dataclass(frozen=True)
class Layer:
    files: Mapping[str, Path | bytes]  # path in the image -> its content
    links: Mapping[str, str] = field(default_factory=dict)
    modes: Mapping[str, int] = field(default_factory=dict)  # where not 755; what is no file is a folder


@dataclass(frozen=True)
class Image:
    name: str
    tags: Sequence[str]
    layers: Sequence[Layer]
    settings: Mapping[str, object] = field(default_factory=dict)  # Entrypoint, Cmd, User


def write_images(part: Path, images: Sequence[Image]) -> None:
    blobs = part / "v2/blobs"
    blobs.mkdir(parents=True)
    for image in images:
        layers = [_write_layer(blobs, layer) for layer in image.layers]
        config = {
            "architecture": "amd64",
            "os": "linux",
            "config": {"Env": [_PATH], "WorkingDir": "/", **image.settings},
            "rootfs": {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]},
        }
        (blobs / "new").write_text(json.dumps(config))
        stored = _store(blobs / "new", "application/vnd.oci.image.config.v1+json")
        manifest = json.dumps(
            {"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": stored, "layers": layers}
        ).encode()
        manifests = part / "v2" / image.name / "manifests"
        manifests.mkdir(parents=True)
        for reference in (*image.tags, f"sha256:{hashlib.sha256(manifest).hexdigest()}"):
            (manifests / reference).write_bytes(manifest)


def _write_layer(blobs: Path, layer: Layer) -> dict[str, object]:
    """Has no dates or owners, so equal layers have equal digests and a node pulls them once."""
    names = (*layer.files, *layer.links, *layer.modes)
    parents = {str(folder) for name in names for folder in PurePosixPath(name).parents}
    with tarfile.open(blobs / "new", "w") as tar:
        for name in sorted((parents | (layer.modes.keys() - layer.files.keys())) - {"."}):
            tar.addfile(_entry(layer, name, tarfile.DIRTYPE))
        for name, source in sorted(layer.files.items()):
            content = source.read_bytes() if isinstance(source, Path) else source
            entry = _entry(layer, name, tarfile.REGTYPE)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
        for name, target in sorted(layer.links.items()):
            entry = _entry(layer, name, tarfile.SYMTYPE)
            entry.linkname = target
            tar.addfile(entry)
    return _store(blobs / "new", "application/vnd.oci.image.layer.v1.tar")


def _entry(layer: Layer, name: str, kind: bytes) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode = kind, layer.modes.get(name, 0o755)
    return entry


def _store(file: Path, media_type: str) -> dict[str, object]:
    blob = file.replace(file.with_name(f"sha256:{sha256(file)}"))
    return {"mediaType": media_type, "digest": blob.name, "size": blob.stat().st_size}
