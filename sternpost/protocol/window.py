"""The days and hours in which upkeep may disrupt a node, as in `Mon-Fri,Sun 22:00-04:00 Europe/Berlin`."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_MINUTES = 24 * 60
_SHAPE = re.compile(r"(?:([^\d]+) )?(\d\d?):([0-5]\d)-(\d\d?):([0-5]\d)(?: (\S+))?", re.ASCII)


@dataclass(frozen=True)
class Window:
    days: frozenset[int]  # on which it opens; Monday is 0
    start: int  # minutes after midnight
    minutes: int
    zone: tzinfo

    def is_open(self, now: float) -> bool:
        local = datetime.fromtimestamp(now, self.zone)
        since_monday = local.weekday() * _DAY_MINUTES + local.hour * 60 + local.minute
        return any(
            (since_monday - day * _DAY_MINUTES - self.start) % (7 * _DAY_MINUTES) < self.minutes
            for day in self.days
        )


def parse(text: str) -> Window:
    """Its ValueError goes on from the key and the value."""
    tidy = re.sub(r" ?([-,]) ?", r"\1", " ".join(text.replace("\N{EN DASH}", "-").split()))
    if not (found := _SHAPE.fullmatch(tidy)):
        raise ValueError("is not a window; write days and times, such as Sat,Sun 02:00-05:00 Europe/Berlin")
    start, end = (int(found[at]) * 60 + int(found[at + 1]) for at in (2, 4))
    if start >= _DAY_MINUTES or end > _DAY_MINUTES or start == end:
        raise ValueError("has no hours in it; write two different times from 00:00 to 24:00")
    minutes = (end - start) % _DAY_MINUTES or _DAY_MINUTES
    return Window(_days(found[1] or "Mon-Sun"), start, minutes, _zone(found[6] or "UTC"))


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for part in re.split("[, ]", text):
        first, _, last = part.partition("-")
        start, end = _day(first), _day(last or first)
        days |= {(start + step) % 7 for step in range((end - start) % 7 + 1)}
    return frozenset(days)


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if len(word) >= 3 and name.startswith(word.lower()):
            return number
    raise ValueError("has a word that is not a day; write days such as Mon-Fri or Sat,Sun")


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name.upper() == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(
            "names a time zone that is not known here; write one such as Europe/Berlin"
        ) from None
