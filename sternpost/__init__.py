"""Everything in sternpost that declares no Pulumi resource."""

from . import aliases

aliases.install()
