from datetime import timedelta

from django import template

from clusters import gpus
from jobs import amounts, wording
from jobs.models import Job

register = template.Library()
register.filter("state_label", wording.state_label)
register.filter("explanation", wording.explanation)
register.filter("memory", amounts.say_memory)


@register.filter
def event_label(kind: str) -> str:
    return str(wording.EVENTS[kind])


@register.filter
def span(value: timedelta | int | None) -> str:
    """A number is minutes."""
    if value is None:
        return "–"
    return amounts.say_time(value if isinstance(value, timedelta) else timedelta(minutes=value))


@register.filter
def gpu_summary(job: Job) -> str:
    return ", ".join(gpus.describe(job.config, name).count_of(count) for name, count in job.gpus.items())
