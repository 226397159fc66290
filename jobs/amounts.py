"""Parses and formats times and sizes as people type and read them."""

import math
import re
from datetime import timedelta
from fractions import Fraction

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from schedulers.slurm import values

_NUMBER = r"(\d{1,7}(?:\.\d{1,3}|,\d{1,2})?|\.\d{1,3})"
_UNITS = {
    Fraction(1, 60): ("s", "sec", "secs", "second", "seconds"),
    Fraction(1): ("m", "min", "mins", "minute", "minutes"),
    Fraction(60): ("h", "hr", "hrs", "hour", "hours"),
    Fraction(1440): ("d", "day", "days"),
    Fraction(10_080): ("w", "week", "weeks"),
}
_MINUTES = {word: minutes for minutes, words in _UNITS.items() for word in words}
_PART = re.compile(rf"{_NUMBER}\s*([a-z]+)\.?(?:\s*(?:,|and)?\s*)", re.ASCII)
MAX_MINUTES = 365 * 1440


def parse_time(text: str) -> int:
    """Return a typed time in minutes. A bare number is minutes, as it is for Slurm."""
    text = " ".join(text.lower().split())
    if match := re.fullmatch(r"(\d{1,4}):(\d\d)", text, re.ASCII):
        message = _("%(text)s could be hours or minutes. Write %(text)s:00 for hours, or %(first)s min for minutes.")
        raise ValidationError(message % {"text": text, "first": match[1]})
    try:
        minutes = values.parse_minutes(text) or 0
    except ValueError:
        text = re.sub(r"(?<=\d)( ?h ?\d\d)$", r"\1m", text)  # 1h30
        parts = _PART.findall(text)
        if _PART.sub("", text) or not parts or any(unit not in _MINUTES for _number, unit in parts):
            raise ValidationError(_("Write a time such as 45 min, 2h, 1:30:00 or 2 days.")) from None
        minutes = math.ceil(sum(_fraction(number) * _MINUTES[unit] for number, unit in parts))
    if not 0 < minutes <= MAX_MINUTES:
        raise ValidationError(_("Give a time between one minute and a year."))
    return minutes


def parse_memory(text: str) -> int:
    """Return a typed size in MiB. GB and GiB are the same, as they are for Slurm."""
    match = re.fullmatch(rf"{_NUMBER} ?(?:([mgt])(?:i?b|igs?)?)?", " ".join(text.lower().split()), re.ASCII)
    if not match or not _fraction(match[1]):
        raise ValidationError(_("Write an amount such as 500 MB, 16 GB or 1.5G."))
    if not match[2] and _fraction(match[1]) < 500:
        raise ValidationError(_("Add a unit: %(number)s GB or %(number)s MB.") % {"number": match[1]})
    return math.ceil(_fraction(match[1]) * (1 << 10 * "mgt".index(match[2] or "m")))


def format_duration(span: timedelta) -> str:
    """Write a duration in its two largest units."""
    minutes, seconds = divmod(int(span.total_seconds()), 60)
    days, hours, minutes = minutes // 1440, minutes // 60 % 24, minutes % 60
    parts = [
        (days, ngettext("%d day", "%d days", days)),
        (hours, _("%d h")),
        (minutes, _("%d min")),
        (seconds, _("%d s")),
    ]
    first = next((index for index, (count, _words) in enumerate(parts) if count), 3)
    return " ".join(words % count for count, words in parts[first : first + 2] if count or first == 3)


def format_limit(minutes: int) -> str:
    return format_duration(timedelta(minutes=minutes))


def format_memory(mib: int) -> str:
    return f"{mib} MB" if mib < 1024 else f"{math.floor(mib / 102.4 + 1e-9) / 10:g} GB"


def _fraction(number: str) -> Fraction:
    return Fraction(number.replace(",", "."))
