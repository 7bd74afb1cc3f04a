"""Which of the backups that the members list is the freshest."""

from collections.abc import Iterable

from ..protocol.spec import Json


def freshest_first(backups: Iterable[Json]) -> list[Json]:
    """Agents of an earlier release send no `signed` and no `rank`. A clock only breaks ties."""
    rows = [{"signed": False} | one for one in backups]
    all_are_ranked = all("rank" in one for one in rows)

    def freshness(one: Json) -> tuple[object, ...]:
        rank = one["rank"] if one["signed"] or all_are_ranked else [one["epoch"], one["revision"]]
        return one["signed"], rank, one["taken_at"]

    return sorted(rows, key=freshness, reverse=True)
