"""Shows a log as a terminal would: progress bars overwrite themselves and colour codes become colours.

Colours are CSS classes, as the content security policy allows no inline style.
"""

import colorsys
import re
from dataclasses import dataclass, replace
from itertools import groupby

from django.utils.html import escape
from django.utils.safestring import SafeString

MAX_OPEN_BYTES = 16_384
_TOKEN = re.compile(
    r"\x1b\[([0-?]{0,64})[ -/]{0,4}([@-~])|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)?|\x1b[ -/]?[0-~]?"
    r"|[\x00-\x08\x0a-\x1f\x7f]|[^\x00-\x08\x0a-\x1f\x7f]+"
)
_CURSOR_UP = re.compile(rb"\x1b\[\d{0,4}[AF]")
_COLOURS = ("grey", "red", "green", "yellow", "blue", "magenta", "cyan", "")


@dataclass(frozen=True)
class Style:
    colour: str = ""
    bold: bool = False

    @property
    def classes(self) -> str:
        return " ".join(f"t-{name}" for name in (self.colour, "bold" * self.bold) if name)

    @classmethod
    def from_classes(cls, classes: str) -> "Style":
        names = [name.removeprefix("t-") for name in classes.split()]
        return cls(next((name for name in names if name in _COLOURS), ""), "bold" in names)


def settled_length(data: bytes) -> tuple[int, int]:
    """Return where the part that later output cannot change ends, and where the part that it can change starts.

    The two differ only for a progress bar that has redrawn itself many times; its old frames lie between them.
    """
    cut = data.rfind(b"\n") + 1
    while cut and len(data) - cut < MAX_OPEN_BYTES:  # Nested bars move up into lines that look finished.
        above = data.rfind(b"\n", 0, cut - 1) + 1
        if not _CURSOR_UP.search(data, above, data.find(b"\n", cut) % (len(data) + 1)):
            break
        cut = above
    if len(data) - cut <= MAX_OPEN_BYTES:
        return cut, cut
    frame = data.rfind(b"\r", len(data) - MAX_OPEN_BYTES, len(data) - 1)
    if frame >= 0:
        return cut, frame
    cut = len(data) - 4
    while cut > len(data) - 8 and data[cut] & 0xC0 == 0x80:  # Do not cut inside a character.
        cut -= 1
    return cut, cut


def render(data: bytes, style: Style) -> tuple[SafeString, Style]:
    """Return the HTML, and the style in force at its end."""
    lines, style = _screen(data, style)
    return SafeString("\n".join(_html(line) for line in lines)), style


def plain(data: bytes) -> str:
    return "\n".join("".join(char for char, _style in line) for line in _screen(data, Style())[0])


def _screen(data: bytes, style: Style) -> tuple[list[list[tuple[str, Style]]], Style]:
    lines: list[list[tuple[str, Style]]] = [[]]
    row = column = 0
    for token in _TOKEN.finditer(data.decode(errors="replace")):
        text, arguments, command = token[0], token[1], token[2]
        if text == "\n":
            row, column = row + 1, 0
            lines += [[] for _ in range(row + 1 - len(lines))]
        elif text == "\r" or command == "G":
            column = 0
        elif text == "\b":
            column = max(column - 1, 0)
        elif command == "m":
            style = _restyle(style, [int(code) if code.isdecimal() else 0 for code in re.split("[;:]", arguments)])
        elif command in ("A", "F"):
            row = max(row - (int(arguments) if arguments.isdecimal() else 1), 0)
            column = min(column, len(lines[row])) if command == "A" else 0
        elif command == "K":
            column = column if arguments in ("", "0") else 0
            del lines[row][column:]
        elif text[0] == "\t" or (text[0] >= " " and text != "\x7f"):
            lines[row][column : column + len(text)] = [(char, style) for char in text]
            column += len(text)
    return lines, style


def _html(line: list[tuple[str, Style]]) -> str:
    runs = ((style, escape("".join(char for char, _ in cells))) for style, cells in groupby(line, lambda cell: cell[1]))
    return "".join(f'<span class="{style.classes}">{text}</span>' if style.classes else text for style, text in runs)


def _restyle(style: Style, codes: list[int]) -> Style:
    while codes:
        code = codes.pop(0)
        if code == 0:
            style = Style()
        elif code in (1, 22):
            style = replace(style, bold=code == 1)
        elif 30 <= code <= 37 or 90 <= code <= 97 or code == 39:
            style = replace(style, colour=_COLOURS[min(code % 10, 7)])
        elif code in (38, 48) and codes:
            count = 2 if codes[0] == 5 else 4
            values, codes = codes[1:count], codes[count:]
            style = replace(style, colour=_nearest_colour(values)) if code == 38 else style
    return style


def _nearest_colour(values: list[int]) -> str:
    """Return the basic colour closest to one of the 256, or to a red, green and blue."""
    if len(values) == 1 and values[0] < 16:
        return _COLOURS[values[0] % 8]
    if len(values) == 1 and values[0] < 232:
        values = [(values[0] - 16) // step % 6 * 51 for step in (36, 6, 1)]
    if len(values) != 3:
        return ""
    hue, saturation, _value = colorsys.rgb_to_hsv(*(min(value, 255) / 255 for value in values))
    return ("red", "yellow", "green", "cyan", "blue", "magenta")[round(hue * 6) % 6] if saturation > 0.2 else ""
