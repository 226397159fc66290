"""These tags decide which tabs a course's pages have, for whom, and which one is marked."""

from typing import Any, NamedTuple

from django import template
from django.urls import reverse
from django.utils.translation import gettext as _

from courses.handin.rules import visible_assignments
from courses.marks import standings
from courses.models import Assignment, Course, HandInPolicy
from courses.rights import Seat

register = template.Library()
# A page that has no tab of its own is marked under this one. Any page of an assignment is under the overview.
_UNDER = {
    "roster": "people",
    "question": "questions",
    "ask_question": "questions",
    "stop_session": "sessions",
    "job": "jobs",
    "run": "jobs",
    "edit_assignment": "assignment",
    "mark": "marks",
}
_OF_ASSIGNMENT = ("assignment", "new_assignment", "hand_in_rules", "hand_ins", "grader", "marks", "leaderboard")
_OF_HAND_IN = ("submission",)

Page = tuple[str, str, object]  # These are a view's name, its label, and whether it is offered.


class Tab(NamedTuple):
    label: str
    url: str
    is_current: bool


@register.inclusion_tag("courses/tabs.html", takes_context=True)
def course_tabs(context: Any, seat: Seat) -> dict[str, Any]:
    """Give a tab to each group of pages, and below it one to each page of the open group."""
    if seat.course.state != Course.State.APPROVED:
        return {}
    view, top, below = _view(context), [], []
    if view == "marks" and not seat.is_staff:
        view = "gradebook"
    elif view in (*_OF_ASSIGNMENT, *_OF_HAND_IN, "top_up"):
        view = "home"
    for label, pages in _groups(seat):
        tabs = _tabs(pages, view, seat.course.pk)
        is_current = any(tab.is_current for tab in tabs)
        top += [Tab(label, tabs[0].url, is_current)] if len(tabs) > 1 else tabs
        below += tabs if is_current and len(tabs) > 1 else []
    return {"top": top, "below": below, "label": _("In this part of the course")}


@register.inclusion_tag("courses/tabs.html", takes_context=True)
def assignment_tabs(context: Any, seat: Seat, task: Assignment) -> dict[str, Any]:
    course, view = seat.course, _view(context)
    has_marks = course.is_course and task.takes_hand_ins
    has_grader = has_marks and seat.reads_work
    pages: list[Page] = [
        ("assignment", str(task), True),
        ("hand_in_rules", _("Rules"), seat.leads and (course.is_course or task.takes_hand_ins)),
        ("grader", _("Grader"), has_grader),
        ("hand_ins", _("Hand-ins"), seat.is_staff and task.takes_hand_ins),
        ("marks", _("Marks"), has_marks and seat.is_staff),
        ("leaderboard", _("Leaderboard"), seat.member and ((has_grader and seat.leads) or standings.is_on(task))),
    ]
    is_alone = view == "assignment"  # A lone tab would only repeat that page's heading.
    if view in _OF_HAND_IN:
        view = "hand_ins" if seat.is_staff else "assignment"
    tabs = _tabs(pages, view, course.pk, task.pk)
    return {"below": [] if is_alone and len(tabs) == 1 else tabs, "label": _("About the assignment")}


def _groups(seat: Seat) -> list[tuple[str, list[Page]]]:
    course, oversees = seat.course, seat.oversees
    in_class, has_shell = seat.member and course.is_course, course.supports.login_node
    people: list[Page] = [("people", _("People"), oversees), ("teams", _("Teams"), oversees or _has_teams(seat))]
    activity: list[Page] = [
        ("questions", _("Questions"), in_class),
        ("sessions", _("Sessions"), oversees and has_shell),
        ("jobs", _("Jobs"), seat.is_staff),
        ("report", _("Report"), oversees),
    ]
    settings: list[Page] = [
        ("settings", _("General"), seat.leads),
        ("lti", _("Learning platform"), oversees and course.is_course),
        ("labs", _("Lab hours"), seat.leads and course.is_course and has_shell and course.supports.accounts),
        ("terms", _("Terms"), seat.user.is_admin),
    ]
    if not any(is_offered for _view, _label, is_offered in settings[1:]):
        settings = [("settings", _("Settings"), seat.leads)]
    return [
        ("", [("home", _("Overview"), True)]),
        (_("People"), people),
        ("", [("space", _("Space"), course.space_id or (oversees and has_shell))]),
        (_("Activity"), activity),
        ("", [("gradebook", _("Gradebook") if seat.is_staff else _("Marks"), in_class)]),
        (_("Settings"), settings),
    ]


def _has_teams(seat: Seat) -> bool:
    """Say whether a student is in a team, may form one, or has work for one."""
    return bool(
        (seat.member and seat.member.teams.exists())
        or HandInPolicy.of(seat.course).team_size
        or visible_assignments(seat).filter(rules__by_team=True).exists()
    )


def _view(context: Any) -> str:
    name: str = context["request"].resolver_match.url_name
    return _UNDER.get(name, name)


def _tabs(pages: list[Page], current: str, *ids: int) -> list[Tab]:
    offered = [(view, label) for view, label, is_offered in pages if is_offered]
    return [Tab(label, reverse(f"courses:{view}", args=ids), view == current) for view, label in offered]
