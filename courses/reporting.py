"""Report use over a range of days, from the daily sums and the runs that they do not hold yet."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from django.conf import settings
from django.db.models import Sum
from django.utils.functional import cached_property
from django.utils.translation import gettext as _

from clusters.gpus import GpuType
from clusters.ledger.prices import Prices
from courses import ledger
from courses.models import Course, DailyUse, Ledger, Member

PACE_DAYS = 14


@dataclass
class Line:
    label: str
    details: tuple[str, ...] = ()
    key: Any = None
    gpu_hours: float = 0
    cpu_hours: float = 0
    jobs: int = 0
    failures: int = 0
    waited: float = 0
    worked: float = 0
    measured: float = 0
    is_estimate: bool = False  # Some of the GPU hours are on a type whose share is not known.

    def add(self, other: "Line") -> None:
        self.gpu_hours += other.gpu_hours
        self.cpu_hours += other.cpu_hours
        self.jobs += other.jobs
        self.failures += other.failures
        self.waited += other.waited
        self.worked += other.worked
        self.measured += other.measured
        self.is_estimate |= other.is_estimate

    @property
    def aside(self) -> str:
        return " · ".join(detail for detail in self.details if detail and "@" not in detail)

    @property
    def wait(self) -> timedelta | None:
        return timedelta(seconds=self.waited / self.jobs) if self.jobs else None

    @property
    def efficiency(self) -> float | None:
        """Return the percentage of the allocated cores that were busy."""
        return 100 * self.worked / self.measured if self.measured else None


@dataclass(frozen=True)
class Table:
    title: str
    headings: tuple[str, ...]  # These head the label and the details.
    lines: list[Line]


@dataclass(frozen=True)
class Burn:
    used: float
    points: list[tuple[date, float]]
    at_end: float | None  # This is a forecast at the pace of the last PACE_DAYS.
    runs_out_on: date | None


@dataclass
class Span:
    """A span covers some courses from the first day to the last, each in its own zone."""

    courses: Sequence[Course]
    first: date
    last: date
    _unsummed: tuple[dict[str, int], list[DailyUse]] | None = None  # It holds the marks that they were read at.

    def by(self, *columns: str) -> Iterator[tuple[dict[str, Any], Line]]:
        """Yield partial sums with their columns. Several may have the same columns."""
        names = list(dict.fromkeys(("course_id", "gpu_type", *columns)))
        stored = DailyUse.objects.filter(course__in=self.courses, day__range=(self.first, self.last))
        while True:
            marks, recent = self._unsummed = self._unsummed or self._read_unsummed()
            rows = list(stored.values_list(*names).annotate(*(Sum(name) for name in DailyUse.SUMS)))
            if marks == _marks():
                break
            self._unsummed = None  # Runs were summed in between, and would count twice.
        rows += [tuple(getattr(use, name) for name in (*names, *DailyUse.SUMS)) for use in recent]
        for row in rows:
            gpu, cpu, jobs, failures, waited, worked, measured = row[len(names) :]
            hours = self.prices[row[0]].gpu_hours({row[1]: float(gpu)})
            line = Line("", (), None, hours, float(cpu) / 3600, jobs, failures, waited, worked, measured)
            line.is_estimate = bool(gpu) and self.prices[row[0]].type_of(row[1]).share is None
            yield dict(zip(names, row, strict=False)), line

    @cached_property
    def by_day(self) -> list[tuple[dict[str, Any], Line]]:
        return list(self.by("day"))

    @cached_property
    def total(self) -> Line:
        total = Line(_("In all"))
        for _columns, part in self.by_day:
            total.add(part)
        return total

    def weeks(self) -> Table:
        lines = summed(self.by_day, lambda row: row["day"] - timedelta(days=row["day"].weekday()))
        count = (max(lines) - min(lines)).days // 7 + 1 if lines else 0
        mondays = [min(lines) + timedelta(weeks=week) for week in range(count)]
        return Table(_("By week"), (_("Week of"),), [_label(lines[day], day.isoformat()) for day in mondays])

    def gpu_types(self) -> Table:
        names = {course.pk: course.cluster for course in self.courses}

        def kind_of(row: dict[str, Any]) -> tuple[str, GpuType]:
            return names[row["course_id"]], self.prices[row["course_id"]].type_of(row["gpu_type"])

        lines = summed((part for part in self.by_day if part[0]["gpu_type"] or part[1].gpu_hours), kind_of)
        named = [_label(line, kind.title, kind.slurm_name, cluster) for (cluster, kind), line in lines.items()]
        return Table(_("By GPU type"), (_("GPU type"), _("Slurm's name"), _("Cluster")), _most_first(named))

    @property
    def caveats(self) -> list[str]:
        """Say which of these GPU hours are estimates."""
        used = {(row["course_id"], row["gpu_type"]) for row, line in self.by_day if line.gpu_hours}
        return sorted({self.prices[key].type_of(kind).caveat for key, kind in used} - {""})

    @cached_property
    def prices(self) -> dict[int, Prices]:
        """Return the prices by each course's key."""
        by_cluster = {course.cluster: Prices(course.config) for course in self.courses}
        return {course.pk: by_cluster[course.cluster] for course in self.courses}

    def _read_unsummed(self) -> tuple[dict[str, int], list[DailyUse]]:
        marks, names = _marks(), {course.cluster for course in self.courses}
        clusters = (cluster for cluster in settings.SITE.clusters if cluster.name in names)
        rows = (
            row for cluster in clusters for row in ledger.unsummed(cluster, self.courses, marks.get(cluster.name, 0))
        )
        return marks, [row for row in rows if self.first <= row.day <= self.last]


def _marks() -> dict[str, int]:
    return dict(Ledger.objects.values_list("cluster", "summed_to"))


def of_course(span: Span) -> dict[str, Table]:
    [course] = span.courses
    parts = list(span.by("login", "assignment"))
    by_login, students, sections = summed(parts, lambda row: row["login"]), [], dict[str, Line]()
    columns = ("pk", "name", "email", "section", "role", "state", "user__cluster_username")
    for key, name, email, section, role, state, login in course.members.values_list(*columns):
        line = by_login.pop(login, None)
        if line or (role == Member.Role.STUDENT and state in (Member.State.ACTIVE, Member.State.INVITED)):
            place = section if role == Member.Role.STUDENT else _("Staff")
            students.append(_label(line or Line(""), name or email, email, login or "", place, key=key))
    if grading := by_login.pop(course.grader_login, None) if course.grader_login else None:
        students.append(_label(grading, _("Grading"), "", "", _("Grading")))
    # These were added in Slurm by hand.
    students += [_label(line, login, "", login, "") for login, line in by_login.items()]
    for line in students:
        section = line.details[2] or _("No section")
        sections.setdefault(section, Line(section)).add(line)
    titles = dict(course.assignments.values_list("slug", "template__title"))
    tasks = summed(parts, lambda row: row["assignment"] if row["assignment"] in titles else "")
    return {
        "student": Table(_("By person"), (_("Name"), _("Address"), _("Username"), _("Section")), _most_first(students)),
        "section": Table(_("By section"), (_("Section"),), [sections[name] for name in sorted(sections)]),
        "assignment": Table(
            _("By assignment"),
            (_("Assignment"),),
            [_label(tasks[slug], title) for slug, title in (titles | {"": _("Other work")}).items()],
        ),
        "week": span.weeks(),
        "gpu": span.gpu_types(),
    }


def of_all(span: Span) -> dict[str, Table]:
    lines = summed(span.by_day, lambda row: row["course_id"])
    current = (course for course in span.courses if course.pk in lines or course.ends_on >= span.first)
    courses = [
        _label(
            lines[course.pk], str(course), course.get_kind_display(), str(course.lead), course.account, key=course.pk
        )
        for course in current
    ]
    headings = (_("Title"), _("Kind"), _("Lead"), _("Slurm account"))
    return {
        "course": Table(_("By course and project"), headings, _most_first(courses)),
        "gpu": span.gpu_types(),
        "week": span.weeks(),
    }


def burn(course: Course, span: Span) -> Burn:
    """Return the use of the budget and its forecast. `span` must hold all of the course's use so far."""
    days, today = summed(span.by_day, lambda row: row["day"]), course.today
    first, used, points = min([*days, course.starts_on, today]), 0.0, []
    for offset in range((max([*days, min(today, course.ends_on), first]) - first).days + 1):
        used += days[day := first + timedelta(days=offset)].gpu_hours
        points.append((day, used))
    if today >= course.ends_on or course.closed_at or not used:
        return Burn(used, points, None, None)
    recent_days = min(PACE_DAYS, (today - first).days + 1)
    pace = sum(days[today - timedelta(days=back)].gpu_hours for back in range(recent_days)) / recent_days
    at_end = used + pace * (course.ends_on - today).days
    is_short = at_end > course.gpu_hours > used
    return Burn(used, points, at_end, today + timedelta(days=(course.gpu_hours - used) / pace) if is_short else None)


def summed(parts: Any, key: Callable[[dict[str, Any]], Any]) -> dict[Any, Line]:
    lines: dict[Any, Line] = defaultdict(lambda: Line(""))
    for columns, part in parts:
        lines[key(columns)].add(part)
    return lines


def _label(line: Line, label: str, *details: str, key: Any = None) -> Line:
    line.label, line.details, line.key = label, details, key
    return line


def _most_first(lines: list[Line]) -> list[Line]:
    return sorted(lines, key=lambda line: (-line.gpu_hours, -line.cpu_hours, line.label))
