from collections.abc import Iterable
from datetime import timedelta

from django import template

from accounts.models import User
from clusters import gpus
from jobs import amounts, usage, wording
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


@register.filter
def with_usage(users: Iterable[User]) -> list[tuple[User, usage.Usage]]:
    totals = usage.recent(users)
    return [(user, totals[user.pk]) for user in users]


@register.filter
def usage_of(user: User) -> usage.Usage:
    return usage.recent([user])[user.pk]
