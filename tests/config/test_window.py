"""`upkeep.window`, as people type it and as the hosts read it."""

from datetime import datetime

import pytest

from sternpost.protocol import window


@pytest.mark.parametrize(
    ("text", "moment", "is_open"),
    [
        ("Sat,Sun 02:00-05:00", "2027-01-02T02:00Z", True),  # a Saturday
        ("Sat,Sun 02:00-05:00", "2027-01-02T01:59Z", False),
        ("Sat,Sun 02:00-05:00", "2027-01-03T05:00Z", False),
        ("Sat,Sun 02:00-05:00", "2027-01-04T03:00Z", False),
        ("Sun 22:00-04:00", "2027-01-04T03:00Z", True),  # the day is that of its start
        ("Sun 22:00-04:00", "2027-01-03T03:00Z", False),
        ("Fri-Mon 00:00-24:00", "2027-01-04T23:59Z", True),
        ("Fri-Mon 00:00-24:00", "2027-01-05T00:00Z", False),
        ("02:00-03:00 Europe/Berlin", "2027-01-05T01:30Z", True),
        ("02:00-03:00 Europe/Berlin", "2027-07-05T01:30Z", False),
        ("02:00-03:00 Europe/Berlin", "2027-07-05T00:30Z", True),
    ],
)
def test_when_it_is_open(text, moment, is_open):
    assert window.parse(text).is_open(datetime.fromisoformat(moment).timestamp()) is is_open


@pytest.mark.parametrize(
    "text",
    ["saturday, SUNDAY  2:00 - 5:00 utc", "Sat Sun 02:00\N{EN DASH}05:00", "Sat - Sun 02:00-05:00 UTC"],
)
def test_spellings_of_one_window(text):
    assert window.parse(text) == window.parse("Sat,Sun 02:00-05:00")


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("weekends", "is not a window"),
        ("Sat 2am-5am", "is not a window"),
        ("Sat 02:00-02:00", "no hours"),
        ("Sat 02:00-25:00", "no hours"),
        ("Sa 02:00-05:00", "not a day"),
        ("Sat 02:00-05:00 Mars/Olympus", "time zone"),
        ("Sat 02:00-05:00 ../../passwd", "time zone"),
    ],
)
def test_what_is_no_window(text, why):
    with pytest.raises(ValueError, match=why):
        window.parse(text)
