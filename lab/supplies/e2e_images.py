"""The images that Kubernetes' conformance tests run, from its own programs and Debian's packages."""

from dataclasses import replace
from pathlib import Path

from . import debian, golang, images, oci, releases
from .cache import run
from .oci import Image, Layer
from .tree import published

_PACKAGES = ["bind9-dnsutils", "bash", "curl", "netcat-openbsd", "iproute2", "socat", "libc-bin", "nginx"]
_TOOLS = ["dig", "curl", "nc.openbsd", "ip", "ss", "socat1", "getent"]
_ACCOUNTS = Layer(
    {
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"
        b"user-defined-in-image:x:1000:1000::/:/bin/sh\n",
        "etc/group": b"root:x:0:\nnogroup:x:65534:\nuser-defined-in-image:x:1000:\n"
        b"group-defined-in-image:x:50000:user-defined-in-image\n",
        "etc/nsswitch.conf": b"hosts: files dns\n",
    },
    modes={"tmp": 0o1777, "root": 0o700, "uploads": 0o755},
)
_NGINX = {
    "etc/nginx/nginx.conf": b"daemon off; pid /tmp/nginx.pid; error_log stderr; events {}\n"
    b"http { access_log /dev/stdout; server { listen 80; root /usr/share/nginx/html; } }\n",
    "usr/share/nginx/html/index.html": b"nginx\n",
}


def _recipes() -> dict[str, Image]:
    """By the last part of upstream's name."""
    programs, sources = golang.CONFORMANCE.programs(), golang.CONFORMANCE.source() / "test/images"
    root = debian.unpacked("trixie", _PACKAGES, with_libraries=True)
    # Debian's busybox shell drops variables with names such as `a-b`, and prefers its own `nc` and `ip`.
    bash = Layer(
        images.with_libraries(root, ["usr/bin/bash"]), dict.fromkeys(("bin/sh", "bin/bash"), "/usr/bin/bash")
    )
    base = [images.base_layer(images.userland()), _ACCOUNTS, bash]
    tools = Layer(
        images.with_libraries(root, [f"usr/bin/{name}" for name in _TOOLS]),
        {"usr/bin/nc": "nc.openbsd", "usr/bin/socat": "socat1"},
    )
    certificate = {
        f"localhost.{part}": sources / f"agnhost/porter/localhost.{part}" for part in ("crt", "key")
    }
    agnhost = [
        *base,
        tools,
        Layer({"agnhost": programs / "agnhost", **certificate}, {"agnhost-2": "agnhost"}),
    ]
    nginx = Layer(
        {**images.with_libraries(root, ["usr/sbin/nginx"]), **_NGINX},
        modes={"var/lib/nginx": 0o755, "var/log/nginx": 0o755},
    )
    setuid = Layer({"usr/local/bin/nnp": programs / "nonewprivs"}, modes={"usr/local/bin/nnp": 0o6755})

    def image(layers: list[Layer], **settings: object) -> Image:
        return Image("", [], layers, settings)

    def web_page(name: str) -> Image:
        page = Layer({path.name: path for path in (sources / name / "html").iterdir()})
        return image([*agnhost, page], Entrypoint=["/agnhost"], Cmd=["test-webserver"])

    return {
        "agnhost": image(agnhost, Entrypoint=["/agnhost"], Cmd=["pause"]),
        "busybox": image([*base, Layer({"bin/sh": images.SCRIPTS / "busybox-sh.sh"})], Cmd=["sh"]),
        "etcd": image([*base, Layer({"usr/local/bin/etcd": releases.etcd().programs() / "etcd"})]),
        "glibc-dns-testing": image([*base, tools], Cmd=["bash"]),
        "kitten": web_page("kitten"),
        "nautilus": web_page("nautilus"),
        "nginx": image([*base, nginx], Cmd=["nginx"]),
        "nonewprivs": image([*base, setuid], Cmd=["nnp"]),
        "nonroot": image(base, User="1234", Cmd=["sh"]),
        "sample-apiserver": image(
            [*base, Layer({"sample-apiserver": programs / "sample-apiserver"})],
            Entrypoint=["/sample-apiserver"],
        ),
    }


def publish_e2e_images() -> None:
    """Under the names and tags that the tests ask for."""
    recipes, tags = _recipes(), dict[str, list[str]]()
    for reference in run([golang.CONFORMANCE.programs() / "e2e.test", "--list-images"]).split():
        registry, _, path = reference.partition("/")
        name, _, tag = path.partition(":")
        if registry == "registry.k8s.io" and Path(name).name in recipes:
            tags.setdefault(name, []).append(tag)
    wanted = [replace(recipes[Path(name).name], name=name, tags=sorted(tags[name])) for name in sorted(tags)]
    published("e2e-images", (wanted, images.script_texts()), lambda part: oci.write_images(part, wanted))
