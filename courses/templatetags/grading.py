"""These tags show a hand-in's result, on whichever page includes it."""

from typing import Any

from django import template
from django.utils.html import format_html
from django.utils.safestring import mark_safe
from markdown_it import MarkdownIt

from clusters import gpus
from courses.grading import showing, terms
from courses.models import Course, Grader, GradingRun, Submission
from courses.rights import Seat
from jobs import terminal

register = template.Library()
MAX_MARKDOWN = 20_000  # Longer text is shown as it is, since student code may have written it.
# It has no HTML, images or links: staff read what student code may have written.
_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "autolink", "reference", "heading", "lheading"])


@register.simple_tag
def result_of(submission: Submission, seat: Seat) -> dict[str, Any]:
    runs = submission.runs.select_related("job")
    run = runs.exclude(state__in=GradingRun.OPEN).last()
    has_grader = not terms.why_not(seat.course) and Grader.objects.filter(assignment=submission.assignment_id).exists()
    is_released = not seat.reads_work and run is not None and showing.is_released(submission)
    return {
        "has_grader": has_grader,
        "key": run and run.pk,
        "open": runs.filter(state__in=GradingRun.OPEN).last(),
        "shown": run and showing.shown(run, is_released=is_released, for_staff=seat.reads_work),
    }


@register.filter
def grader_text(text: str, kind: str = "") -> str:
    """Render a grader's output in one of Gradescope's formats. HTML is shown as the text that it is."""
    if kind == "md" and len(text) <= MAX_MARKDOWN:
        return format_html('<div class="grader-text" tabindex="0">{}</div>', mark_safe(_MARKDOWN.render(text)))
    if kind == "ansi":
        return format_html(
            '<pre class="log" tabindex="0">{}</pre>', terminal.render(text.encode(), terminal.Style())[0]
        )
    return format_html('<pre class="code grader-text" tabindex="0">{}</pre>', text)


@register.filter
def gpu_title(key: str, course: Course) -> str:
    return gpus.describe(course.config, "" if key == gpus.UNTYPED else key).count_of(1)
