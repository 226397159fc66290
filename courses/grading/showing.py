"""Decide what a person may see of a run. Every page, route and export takes that from `shown`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from accounts.models import User
from courses.grading import terms
from courses.grading.results import Claim, Results, Test
from courses.handin import lateness
from courses.handin.rules import rules_of
from courses.marks import released
from courses.models import Grader, GradingRun, Submission
from courses.rights import Seat


@dataclass(frozen=True)
class Shown:
    state: str
    reason: str
    figure: float | None
    seconds: float | None
    gpu_type: str
    entry_reason: str
    score: float | None = None
    out_of: float | None = None
    tests: list[Test] = field(default_factory=list)
    output: str = ""
    output_format: str = ""
    claims: list[Claim] = field(default_factory=list)
    stdout: str = ""
    staff_output: str = ""
    has_hidden: bool = False


@dataclass(frozen=True)
class Latest:
    """This is where a hand-in's grading stands."""

    has_grader: bool
    is_waiting: bool
    key: int | None  # Of the run that is shown.
    shown: Shown | None
    open: GradingRun | None


def latest(submission: Submission, seat: Seat) -> Latest:
    unfinished = submission.runs.filter(state__in=GradingRun.OPEN).last()
    run = submission.runs.exclude(state__in=GradingRun.OPEN).last()  # Read second, so one that ends now is not missed.
    has_grader = not terms.why_not(seat.course) and Grader.objects.filter(assignment=submission.assignment_id).exists()
    is_waiting = has_grader and seat.course.is_open and not submission.failed_at and bool(unfinished or not run)
    seen = shown(run, is_released=is_released(submission), for_staff=seat.reads_work) if run else None
    return Latest(has_grader, is_waiting, run.pk if run else None, seen, unfinished)


def shown(run: GradingRun, *, is_released: bool, for_staff: bool = False) -> Shown:
    """Return what an author may see of the run now, or with `for_staff` all of it."""
    found = Shown(run.state, run.reason, run.figure, run.seconds, run.gpu_type, run.entry_reason)
    if for_staff:
        found = replace(found, stdout=run.output, staff_output=run.staff_output)
    if run.results is None:
        return replace(found, score=run.score if for_staff or is_released else None)
    results = Results.model_validate(run.results)
    is_over = not for_staff and _is_over(run.submission)
    is_open = {"visible": True, "after_due_date": is_over, "after_published": is_over and is_released}

    def may_see(visibility: str | None) -> bool:
        return for_staff or is_open.get(visibility or results.visibility or "visible", False)

    def completed(test: Test, number: int) -> Test:
        own = {"output_format": test.output_format or results.test_output_format, "number": test.number or str(number)}
        own["visibility"] = test.visibility or results.visibility or "visible"
        return test.model_copy(update=own | {"extra_data": None, "tags": None})

    visible = [test for test in results.tests if may_see(test.visibility)]
    has_hidden = len(visible) < len(results.tests) or not may_see(None)
    has_score = is_released or not has_hidden
    most = sum(test.max_score or 0 for test in results.tests)
    return replace(
        found,
        score=run.score if has_score else None,
        out_of=most if has_score and most and results.score is None else None,
        tests=[completed(test, number) for number, test in enumerate(visible, 1)],
        output=results.output if may_see(None) else "",
        output_format=results.output_format,
        claims=results.leaderboard if not has_hidden else [],
        stdout=run.output if may_see(results.stdout_visibility or "hidden") else "",
        has_hidden=has_hidden,
    )


def _is_over(submission: Submission) -> bool:
    """A hidden test that one student has seen is known to all, so none is shown while anyone can hand in."""
    rules = rules_of(submission.assignment)
    return bool(rules and lateness.is_over(rules))


def is_released(submission: Submission) -> bool:
    """Say whether the marks of the hand-in's assignment are released."""
    return released.is_released(submission.assignment)


def exported(person: User) -> Iterator[dict[str, Any]]:
    """Yield the results of a person's hand-ins, with no more in them than their pages show."""
    runs = GradingRun.objects.filter(submission__authors__user=person).exclude(state__in=GradingRun.OPEN)
    for run in runs.select_related("submission__assignment__course").iterator(20):
        seen = shown(run, is_released=is_released(run.submission))
        parts = {"tests": [test.model_dump() for test in seen.tests], "claims": [dict(claim) for claim in seen.claims]}
        yield {"submission": run.submission_id, "ended_at": run.ended_at, **vars(seen), **parts}
