"""Shows the spans of time that the browser counts on."""

import time
from datetime import timedelta

from django import template
from django.utils.html import format_html

from jobs import amounts
from jobs.models import Job

register = template.Library()


@register.filter
def time_used(job: Job) -> str:
    return counting_up(job.time_used, clock_runs(job))


@register.filter
def time_left(job: Job) -> str:
    return counting_down(job.time_left, clock_runs(job))


@register.filter
def clock_runs(job: Job) -> bool:
    return bool(job.started_at) and not (job.is_final or job.ended_at or job.clock_stopped_at)


@register.filter
def counting_up(span: timedelta | None, is_moving: bool = True) -> str:
    return "–" if span is None else _counted("since", zero_at(span), span, is_moving)


@register.filter
def counting_down(span: timedelta | None, is_moving: bool = True) -> str:
    return "–" if span is None else _counted("until", zero_at(-span), span, is_moving)


@register.filter
def zero_at(span: timedelta) -> int:
    """Return when a span that is still growing began, in milliseconds."""
    return int(1000 * (time.time() - span.total_seconds()))


def _counted(direction: str, milliseconds: int, span: timedelta, is_moving: bool) -> str:
    words = amounts.format_duration(span)
    return format_html('<span data-{}="{}">{}</span>', direction, milliseconds, words) if is_moving else words
