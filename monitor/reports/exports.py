"""Turn a report into the rows of a spreadsheet."""

from collections.abc import Iterable, Iterator

from django.utils.translation import gettext as _

from accounts.spreadsheets import Row
from monitor.reports.lines import Line
from monitor.reports.report import GROUPINGS, Report


def table(report: Report, by: str) -> Iterator[Row]:
    return _rows(report, str(GROUPINGS[by]), report.table(by))


def sheets(report: Report) -> Iterator[tuple[str, Iterable[Row]]]:
    """Yield a summary with what the reader must know, and then each table."""
    totals = [report.total, *filter(None, [report.year_before])]
    columns = zip(*_rows(report, "", totals), strict=True)
    heading: Row = [report.title, f"{report.first} – {report.last}", *[_("The year before")] * (len(totals) - 1)]
    remarks: list[Row] = [[text] for text in ("", *report.notes, *report.method)]
    figures: list[Row] = [list(column) for column in columns][2:-1]
    if report.total.recovered_gpu_hours is not None:
        hours = (round(line.recovered_gpu_hours or 0, 4) for line in totals)
        figures.append([_("GPU hours recovered from idle jobs, at most"), *hours])
    yield _("Summary"), [heading, *figures, *remarks]
    for by, title in GROUPINGS.items():
        yield str(title), table(report, by)


def _rows(report: Report, heading: str, lines: Iterable[Line]) -> Iterator[Row]:
    """Yield the headings and then the lines. A missing figure is an empty cell."""
    columns = {
        "name": heading,
        "title": _("Name"),
        "gpu_hours": _("GPU hours"),
        "year_before_gpu_hours": _("GPU hours the year before"),
        "unweighed_gpu_hours": _("GPU hours before slices are weighed"),
        "cpu_hours": _("CPU hours"),
        "jobs": _("Jobs"),
        "failures": _("Failures"),
        "failed_gpu_hours": _("GPU hours of failed runs"),
        "mean_wait_seconds": _("Mean wait in seconds"),
        "long_waits": _("Jobs that waited over an hour"),
        "gpu_efficiency": _("GPU efficiency in %"),
        "gpu_measured_percent": _("GPU hours with a reading of load, in %"),
        "cpu_efficiency": _("CPU efficiency in %"),
        "cpu_measured_percent": _("CPU hours with a reading, in %"),
        "measured_kwh": _("Measured energy in kWh"),
        "estimated_kwh": _("Estimated further energy in kWh"),
        "carbon_kg": _("Estimated carbon in kg of CO₂e"),
    }
    if report.cluster.reports.has_rates:
        columns["cost"] = _("Cost in %s") % report.cluster.reports.currency
    yield [*columns.values(), _("GPU hours are an estimate"), _("Notes")]
    notes, yes, no = " ".join(report.notes), _("yes"), _("no")
    for line in lines:
        values = (getattr(line, name) for name in columns)
        cells = ("" if value is None else round(value, 4) if isinstance(value, float) else value for value in values)
        yield [*cells, yes if line.is_estimate else no, notes]
        notes = ""
