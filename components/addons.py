"""Pinned Helm charts and manifests, installed from whichever control plane is healthy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pulumi

from sternpost.aliases import keeps_old_names
from sternpost.config.kubernetes import Addon
from sternpost.protocol import messages as m
from sternpost.protocol import steps
from sternpost.render.host_settings import HostSettings

from .machine import Machine
from .steps import local_step, resolved


@keeps_old_names
@dataclass(frozen=True)
class AddonsArgs:
    addons: Mapping[str, Addon]  # a chart's release takes the name
    control_planes: Sequence[Machine]
    host_settings: HostSettings
    after: Sequence[pulumi.Resource] = ()
    nonce: pulumi.Input[str] = ""  # a new one has each add-on checked again


class Addons(pulumi.ComponentResource):
    def __init__(self, name: str, args: AddonsArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("sternpost:index:Addons", name, None, opts)
        self.installed = []
        for addon_name, addon in sorted(args.addons.items()):
            settings = m.Addon(**addon.model_dump())
            is_secret = args.host_settings.holds_secret(addon.model_dump())
            sent = resolved(pulumi.Output.secret(settings)) if is_secret else settings
            given = m.AddonInstall(name=addon_name, addon=sent)
            self.installed.append(
                local_step(
                    self,
                    f"{name}-{addon_name}",
                    steps.INSTALL_ADDON,
                    args.control_planes,
                    given,
                    args.after,
                    nonce=args.nonce,
                )
            )
        self.register_outputs({})
