"""This module turns a site's one colour into the accents of the light and the dark theme, at WCAG AA contrast."""

import colorsys
from typing import NamedTuple

Rgb = tuple[int, ...]
AA_CONTRAST = 4.5
HOVER_BRIGHTNESS = 1.1  # A primary button gets this much brighter under the pointer.


class Theme(NamedTuple):
    """The colours are those of static/css/base.css."""

    surface: str
    sunken: str  # Of the plain backgrounds, this one is nearest to the text's colour.
    on_accent: str
    tint: float  # The soft background has this much of the colour. With more, muted text on it would be too faint.
    text_lightness: int


LIGHT = Theme(surface="#ffffff", sunken="#eef0f5", on_accent="#ffffff", tint=0.09, text_lightness=0)
DARK = Theme(surface="#181c25", sunken="#232834", on_accent="#11152e", tint=0.14, text_lightness=1)


def style_sheet(colour: str) -> str:
    (light, light_soft), (dark, dark_soft) = accents(colour, LIGHT), accents(colour, DARK)
    return f":root {{ --accent: light-dark({light}, {dark}); --accent-soft: light-dark({light_soft}, {dark_soft}); }}\n"


def accents(colour: str, theme: Theme) -> tuple[str, str]:
    """Return the accent and its soft background. The accent keeps the hue, and changes as little as it can."""
    given = _parse(colour)
    soft = tuple(round(a + (b - a) * theme.tint) for a, b in zip(_parse(theme.surface), given, strict=True))
    hue, lightness, saturation = colorsys.rgb_to_hls(*(part / 255 for part in given))
    for percent in range(101):
        shifted = lightness + (theme.text_lightness - lightness) * percent / 100
        accent = tuple(round(part * 255) for part in colorsys.hls_to_rgb(hue, shifted, saturation))
        hovered = tuple(min(round(part * HOVER_BRIGHTNESS), 255) for part in accent)
        pairs = ((accent, soft), (accent, _parse(theme.sunken)), (hovered, _parse(theme.on_accent)))
        if all(_contrast(*pair) >= AA_CONTRAST for pair in pairs):
            break
    return f"#{bytes(accent).hex()}", f"#{bytes(soft).hex()}"


def _parse(colour: str) -> Rgb:
    return tuple(bytes.fromhex(colour.removeprefix("#")))


def _contrast(one: Rgb, other: Rgb) -> float:
    darker, lighter = sorted(map(_luminance, (one, other)))
    return (lighter + 0.05) / (darker + 0.05)


def _luminance(colour: Rgb) -> float:
    red, green, blue = (part / 255 / 12.92 if part <= 10 else ((part / 255 + 0.055) / 1.055) ** 2.4 for part in colour)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue
