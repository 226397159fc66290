"""Parses and writes a sweep's parameter grid, as people type it."""

import re
from decimal import Decimal

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from schedulers.slurm.render import Grid, grid_size

MAX_PARAMETERS = 12
_LINE = re.compile(r"(?:--)?([A-Za-z][A-Za-z0-9_.-]{0,40})\s*[=:]\s*(.+)")
_RESERVED_NAMES = re.compile(
    r"(PATH|HOME|IFS|PWD|USER|E?UID|PPID|RANDOM|SECONDS|SHELL\w*|BASH\w*|SLURM\w*|LD_\w+|SWEEP_\w+|name|binds|runtime)"
)
_QUOTED = r""""(?:[^"]|"")*+"|'[^']*+'"""
_COMMENT = r" #(?![0-9a-fA-F]{3,8}\b).*"  # A colour such as #fff is a value.
_NUMBER = r"-?(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:[eE][-+]?\d{1,2})?"
_DOTS = r" ?(?:\.\.\.?|…) ?| to "
_RANGE = re.compile(rf"({_NUMBER})(?:{_DOTS})({_NUMBER})(?: (?:step|by) ({_NUMBER}))?", re.ASCII)
_DASHED = re.compile(r"(0|[1-9]\d{0,29}) ?[-–—] ?([1-9]\d{0,29})", re.ASCII)
# A value like these was most likely meant as a range, or as more than one value.
_UNCLEAR = re.compile(
    rf"{_NUMBER} ?[-–—:~] ?{_NUMBER}(?::{_NUMBER})?|.*\d ?(?:\.\.+|…) ?-?\.?\d.*|[a-zA-Z]\.\.[a-zA-Z]"
    rf"|{_NUMBER}\.\.+|\.\.+{_NUMBER}|\.\.\.?|[…=–—-]|to|step|.* = .*|(?:\w+\.)?(?:a?range|\w+space)\(.*|\$\(seq\b.*"
    rf"|(?:step|by) ?[ =:] ?{_NUMBER}",
    re.ASCII,
)


def parse(text: str, most: int) -> Grid:
    """Parse one parameter a line, as in `lr = 0.1, 0.01` or `seed = 1..5`."""
    grid: dict[str, tuple[str, ...]] = {}
    for number, line in enumerate((line.strip() for line in text.splitlines()), start=1):
        if not line or line.startswith("#"):
            continue
        found = _LINE.fullmatch(line.replace("\t", " "))
        try:
            values = _values(found[2], most) if found and found[0].isprintable() else ()
        except ValueError as error:
            raise ValidationError(_("Line %(line)d: %(fault)s") % {"line": number, "fault": error}) from error
        if not (found and values):
            raise ValidationError(_("Line %d: write a name, an = and its values, as in lr = 0.1, 0.01") % number)
        if (plain := re.sub("[.-]", "_", found[1])) != found[1]:
            message = _("Line %(line)d: a name cannot have - or . in it. Write %(name)s, and $%(name)s in the command.")
            raise ValidationError(message % {"line": number, "name": plain})
        if found[1] in grid or _RESERVED_NAMES.fullmatch(found[1]):
            raise ValidationError(
                _("Line %(line)d: the name %(name)s is taken. Choose another.") % {"line": number, "name": found[1]}
            )
        grid[found[1]] = values
        if len(grid) > MAX_PARAMETERS or grid_size(tuple(grid.items())) > most:
            message = _("A sweep here can have %(tasks)d runs and %(names)d parameters at most. Leave some values out.")
            raise ValidationError(message % {"tasks": most, "names": MAX_PARAMETERS})
    return tuple(grid.items())


def write(grid: Grid) -> str:
    def quoted(value: str) -> str:
        is_special = re.search(r"""[\s,"';#\[\](){}]""", value) or _UNCLEAR.fullmatch(value[:200])
        return '"{}"'.format(value.replace('"', '""')) if is_special else value

    return "\n".join(f"{name} = {', '.join(map(quoted, values))}" for name, values in grid)


def _values(text: str, most: int) -> tuple[str, ...]:
    """Return the values of one line, and at most one too many. Raise ValueError if they cannot be told for sure."""
    text = re.sub(rf"({_QUOTED})|{_COMMENT}", lambda found: found[1] or "", text).strip()
    text = text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "()", "{}") else text
    if (dashed := _DASHED.fullmatch(text)) and int(dashed[1]) < int(dashed[2]):
        text = f"{dashed[1]}..{dashed[2]}"  # As a line's only value it would make no sweep.
    bare = re.sub(_QUOTED, "", text)
    separator = next((char for char in ";," if char in bare), "," if _RANGE.fullmatch(text) else " ")
    if separator == "," and ", " in bare and re.search(r"(?<![\d.])0,\d", bare):
        raise ValueError(_("a comma parts the values, so write decimals with a point: 0.1, 0.01"))
    values: list[str] = []
    for quoted, plain in re.findall(rf"({_QUOTED})(?= *(?:{separator}|$))|([^{separator} ][^{separator}]*)", text):
        if quoted:
            values += filter(None, [quoted[1:-1].replace('""', '"')])
        else:
            values += _expand(plain.strip(), most)
        if len(values) > most:
            break
    return tuple(values)


def _expand(value: str, most: int) -> list[str]:
    span = _RANGE.fullmatch(value)
    if span is None:
        if _UNCLEAR.fullmatch(value[:200]):
            message = _('“%s” is unclear. Write a range as 1..5 or 0.1..0.5 step 0.1, and text in quotes, as "1-5".')
            raise ValueError(message % value[:40])
        if sum(map(value.count, "([{")) != sum(map(value.count, ")]}")):
            raise ValueError(_('“%s” has half a pair of brackets. Put each value in quotes, as "(1, 2)".') % value[:40])
        return [value]
    first, last, step = (Decimal(part or 1) for part in span.groups())
    if not (span[3] or re.fullmatch(r"[-\d]+", span[1] + span[2])):
        raise ValueError(_("“%s” needs a step, as in 0.1..0.5 step 0.1. Or list its values.") % value[:40])
    if step <= 0 or last < first:
        raise ValueError(_("“%s” has no values. Write the smaller number first, and a step above 0.") % value[:40])
    count = min(int((last - first) / step), most) + 1
    return [format((first + index * step).normalize(), "f") for index in range(count)]
