from contextlib import suppress
from datetime import timedelta

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from jobs.amounts import format_duration, format_memory, parse_memory, parse_time

TIMES = {
    120: ["2h", " 2 H ", "2 hours", "2hrs.", "120", "2:00:00", "0-2"],
    90: ["1:30:00", "1h30", "1h 30m", "1.5h", "1,5 h", "1 hour and 30 minutes", "90 min"],
    2880: ["2 days", "2d", "2-00:00:00", "1 day, 24 h"],
    1: ["30s", "0:00:01"],
}


@pytest.mark.parametrize(("text", "minutes"), [(text, minutes) for minutes in TIMES for text in TIMES[minutes]])
def test_times(text, minutes):
    assert parse_time(text) == minutes


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("2:00", "hours or minutes"),
        ("soon", "such as"),
        ("2 months", "such as"),
        ("-2h", "such as"),
        ("1,500 min", "such as"),
        ("0", "one minute"),
    ],
)
def test_bad_times(text, advice):
    with pytest.raises(ValidationError, match=advice):
        parse_time(text)


@pytest.mark.parametrize(
    ("text", "mib"), [("16G", 16384), ("16 gb", 16384), ("1,5 GiB", 1536), ("8000", 8000), ("500 MB", 500)]
)
def test_memory(text, mib):
    assert parse_memory(text) == mib


@pytest.mark.parametrize(
    ("text", "advice"), [("16", "Add a unit"), ("lots", "such as"), ("0G", "such as"), ("8,000 MB", "such as")]
)
def test_bad_memory(text, advice):
    with pytest.raises(ValidationError, match=advice):
        parse_memory(text)


@given(st.integers(1, 1439))
def test_what_the_portal_says_can_be_typed_back(number):
    assert parse_time(format_duration(timedelta(minutes=number))) == number
    assert parse_memory(format_memory(number * 1024)) == number * 1024


@given(st.text("0123456789:-., hmdsg²٣", max_size=12))
def test_any_text_is_read_or_refused(text):
    for parse in (parse_time, parse_memory):
        with suppress(ValidationError):
            assert parse(text) > 0
