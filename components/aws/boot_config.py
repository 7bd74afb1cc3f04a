"""A machine's user data, and the revision that tells whether an instance was launched from it."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

import pulumi

from sternpost.config.aws import Aws
from sternpost.protocol.boot import BootSettings
from sternpost.render.aws import user_data

# As long as the real ones can be, which a first preview does not know.
_LONGEST_SETTINGS = BootSettings("r" * 20, "b" * 63, "nodes/" + "n" * 63, "v" * 21)
_LONGEST_KEY = "k" * 80


@dataclass(frozen=True)
class BootConfigArgs:
    aws: Aws
    settings: pulumi.Input[BootSettings]
    hostname: str | None
    operator_key: pulumi.Input[str]  # public
    hardware: Mapping[str, pulumi.Input[object]]  # what else only a new instance can change


class BootConfig(pulumi.ComponentResource):
    def __init__(self, name: str, args: BootConfigArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        longest = user_data.first_boot(args.aws, _LONGEST_SETTINGS, args.hostname, _LONGEST_KEY)
        try:
            user_data.render(longest, user_data.revision(longest, {}))
        except ValueError as error:
            raise pulumi.RunError(f"{name}: {error}") from None
        super().__init__("sternpost:index:BootConfig", name, None, opts)
        boot = pulumi.Output.all(args.settings, args.operator_key).apply(
            lambda known: user_data.first_boot(args.aws, known[0], args.hostname, known[1])
        )
        self.revision: pulumi.Output[str] = pulumi.Output.all(boot, dict(args.hardware)).apply(
            lambda known: user_data.revision(*known)
        )
        self.user_data_base64: pulumi.Output[str] = pulumi.Output.all(boot, self.revision).apply(
            lambda known: base64.b64encode(user_data.render(*known).encode()).decode()
        )
        self.register_outputs({"revision": self.revision})
