"""How to reach one host over SSH."""

from dataclasses import dataclass, field
from typing import Any

from ..protocol.operating_systems import PYTHON
from ..protocol.paths import AGENT
from ..protocol.steps import Step


@dataclass(frozen=True)
class Login:
    host: str
    port: int = 22
    user: str = "root"
    host_key: str | None = None  # None accepts any
    private_key: str | None = field(default=None, repr=False)  # None uses the SSH agent
    bastion: "Login | None" = None

    def as_root(self, command: str) -> str:
        return command if self.user == "root" else f"sudo -n {command}"

    def agent_command(self, step: Step[Any, Any], release: str = "current") -> str:
        return self.as_root(f"{PYTHON} -I {AGENT}/{release} {step.name}")
