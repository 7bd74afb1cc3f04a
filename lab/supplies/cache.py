"""Folders in the lab's cache that are built once, whichever processes and threads ask for them."""

import asyncio
import contextlib
import fcntl
import hashlib
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from ..layout import CACHE

T = TypeVar("T")


class SupplyError(RuntimeError):
    pass


@contextlib.contextmanager
def locked(name: str) -> Iterator[None]:
    (CACHE / "locks").mkdir(parents=True, exist_ok=True)
    with (CACHE / "locks" / name).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def built(name: str, recipe: object, build: Callable[[Path], object]) -> Path:
    """The folder that `build` filled. Another recipe gets another folder: a running lab may use the old."""
    folder = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"
    if folder.exists():
        return folder
    with locked(folder.name):
        if not folder.exists():
            say(f"preparing {name}")
            started = time.monotonic()
            partial = CACHE / "partial" / folder.name
            # A killed build may have left mounts in there, which shutil.rmtree would enter.
            run(["rm", "-rf", "--one-file-system", partial])
            partial.mkdir(parents=True)
            build(partial)
            partial.rename(folder)
            say(f"prepared {name} in {time.monotonic() - started:.0f} s")
    return folder


def conda(name: str, *specs: str, only: str = "") -> Path:
    """A prefix with these packages. Given `only`, just the packages whose names start with it."""

    async def install(prefix: Path) -> None:
        import rattler  # slow to import, and most calls find the prefix built

        gateway = rattler.Gateway(cache_dir=CACHE / "conda/index")
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], specs, gateway=gateway, virtual_packages=machine)
        if only:
            records = [record for record in records if record.name.normalized.startswith(only)]
        await rattler.install(records, prefix, cache_dir=CACHE / "conda/packages", show_progress=False)

    return built(name, specs, lambda prefix: asyncio.run(install(prefix)))


def say(message: str) -> None:
    sys.stderr.write(f"  {message}\n")


def in_parallel(*jobs: Callable[[], T]) -> list[T]:
    with ThreadPoolExecutor(len(jobs)) as pool:
        return [future.result() for future in [pool.submit(job) for job in jobs]]


def run(command: Sequence[str | Path], cwd: Path | None = None) -> str:
    if shutil.which(command[0]) is None:
        raise SupplyError(f"the lab needs `{command[0]}`, which is not on PATH")
    done = subprocess.run(command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        output = (done.stdout + done.stderr)[-4000:]
        raise SupplyError(f"`{' '.join(map(str, command))}` failed:\n{output}")
    return done.stdout
