"""The process that ships etcd's changes."""

from ...protocol import steps
from ..etcd import shipping
from . import on

on(steps.SHIP_CHANGES, lambda _: shipping.ship())
