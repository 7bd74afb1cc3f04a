"""A user's settings over ours."""

from ..protocol.spec import Json


def deep_merge(ours: Json, theirs: Json) -> Json:
    """As Helm merges: maps key by key, and all else whole."""
    both = {
        key: deep_merge(ours[key], value)
        for key, value in theirs.items()
        if isinstance(value, dict) and isinstance(ours.get(key), dict)
    }
    return ours | theirs | both
