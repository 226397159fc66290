"""Builds the charts of curves, for static/js/charts.js to draw."""

from collections import defaultdict
from typing import Any

from django.utils.translation import gettext as _

from jobs.curves import names
from jobs.curves.tracks import Curve, Unit

MAX_CHARTS = 12
LOGARITHMIC_FROM = 100  # A loss that spans this factor gets a logarithmic axis.


def of_run(curves: dict[str, Curve]) -> list[dict[str, Any]]:
    """Return a chart for each kind of metric, the losses first. Training and validation share one."""
    families: dict[tuple[str, Unit], dict[str, Curve]] = defaultdict(dict)
    for name, curve in curves.items():
        if is_line(curve):
            families[names.family(name), curve.unit][name] = curve
    order = sorted(families, key=lambda key: (names.goal_of(key[0]) is None, not names.is_loss(key[0]), len(key[0])))
    return [
        chart(family if len(families[family, unit]) > 1 else next(iter(families[family, unit])), families[family, unit])
        for family, unit in order[:MAX_CHARTS]
    ]


def is_line(curve: Curve) -> bool:
    return len(curve.points) > 1 and any(value is not None for _x, value in curve.points)


def chart(title: str, curves: dict[str, Curve]) -> dict[str, Any]:
    """Return a chart of curves that have one unit."""
    axis = {"step": _("step"), "epoch": _("epoch"), "reading": _("reading")}[next(iter(curves.values())).unit]
    values = [value for curve in curves.values() for _x, value in curve.points if value is not None]
    is_logarithmic = names.goal_of(title) == "min" and 0 < LOGARITHMIC_FROM * min(values, default=0) < max(values)
    series = {
        name: [(x, None if value is None else float(f"{value:.6g}")) for x, value in curve.points]
        for name, curve in curves.items()
    }
    unit = _("logarithmic") if is_logarithmic else ""
    return {"title": title, "unit": unit, "series": series, "axis": axis, "logarithmic": is_logarithmic}


def written(value: float | None) -> str:
    return "NaN" if value is None else f"{value:.5g}"
