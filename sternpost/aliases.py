"""Names that an earlier release had. They keep working, and nothing of ours uses them."""

import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType
from typing import Any, TypeVar

_MODULES = {
    "sternpost.agent.spec": "sternpost.protocol.spec",
    "sternpost.operator": "sternpost.remote",
    "sternpost.operator.login": "sternpost.remote.login",
    "sternpost.render.site": "sternpost.render.host_settings",
}
_CLASSES = {"Site": "HostSettings"}
_ATTRIBUTES = {
    "AddonsArgs": {"site": "host_settings"},
    "EtcdAccess": {"settled": "applied"},
    "EtcdCluster": {"settled": "applied"},
    "EtcdClusterArgs": {"site": "host_settings"},
    "KubeadmClusterArgs": {"site": "host_settings", "aws": "cloud"},
    "Loaded": {"settled": "normalized"},
}

Class = TypeVar("Class", bound=type[Any])


def keeps_old_names(cls: Class) -> Class:
    """As attributes, and as keyword arguments."""
    names = _ATTRIBUTES[cls.__name__]
    init: Callable[..., None] = cls.__init__

    @functools.wraps(init)
    def renaming(*args: object, **kwargs: object) -> None:
        old = {new: kwargs.pop(name) for name, new in names.items() if name in kwargs}
        init(*args, **kwargs | old)

    cls.__init__ = renaming
    for name, new in names.items():
        setattr(cls, name, property(attrgetter(new)))
    return cls


class _OldModules:
    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MODULES else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        new = vars(importlib.import_module(_MODULES[module.__name__]))
        vars(module).update({name: value for name, value in new.items() if not name.startswith("_")})
        vars(module).update({old: new[name] for old, name in _CLASSES.items() if name in new})


def install() -> None:
    sys.meta_path.append(_OldModules())
