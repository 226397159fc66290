"""Build what static/js/charts.js draws."""

from collections.abc import Iterable, Mapping
from typing import Any

Points = Iterable[tuple[float | str, float | None]]


def chart(
    title: object, unit: str, series: Mapping[Any, Points], *, most: float | None = None, bars: bool = False
) -> dict[str, Any]:
    """Return a chart over seconds since 1970 or, with `bars`, over names. A series with no reading is left out."""
    lines = {
        str(label): [(x, None if y is None else float(f"{y:.4g}")) for x, y in points]
        for label, points in series.items()
    }
    shown = {label: points for label, points in lines.items() if any(y is not None for _x, y in points)}
    return {"title": str(title), "unit": unit, "series": shown, "most": most, "bars": bars}
