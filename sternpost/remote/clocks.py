"""Compares a host's clock with this machine's."""

import time


def seconds_ahead(clock: float, asked: float) -> float:
    """Call it when the answer has come. The host read its clock at some time between `asked` and now."""
    return clock - min(max(clock, asked), time.time())
