from collections.abc import Iterable
from datetime import timedelta

from django import template
from django.conf import settings
from django.http import HttpRequest
from django.utils.html import format_html_join

from accounts import people
from accounts.limits import course_limits
from accounts.models import User
from clusters import snapshots
from jobs import amounts, usage, wording
from jobs.models import Job
from jobs.shell import cursors
from schedulers.types import State

register = template.Library()
register.filter("state_label", wording.state_label)
register.filter("explanation", wording.explanation)
register.filter("awaits_history", cursors.is_behind)
register.filter("memory", amounts.format_memory)


@register.filter
def state_class(job: Job) -> str:
    """Return the colour of the job's badge. One that is paused, or hides an error, does not get its state's."""
    hides_an_error = job.state == State.COMPLETED and job.diagnosis
    return "warning" if hides_an_error or (job.is_suspended and not job.is_final) else job.state


@register.filter
def event_label(kind: str) -> str:
    return str(wording.EVENTS[kind])


@register.filter
def span(value: timedelta | int | None) -> str:
    """Write a duration. A number is taken as minutes."""
    if value is None:
        return "–"
    return amounts.format_duration(value if isinstance(value, timedelta) else timedelta(minutes=value))


@register.filter
def gpu_summary(job: Job, request: HttpRequest | None = None) -> str:
    """Name the job's GPUs. A list passes its request, so that it reads each cluster's nodes only once."""
    counts = job.gpus
    if "" in counts and job.config and job.supports.batch_scripts and not job.is_final:
        read = vars(request).setdefault("inventories", {}) if request else {}
        if job.cluster not in read:
            read[job.cluster] = snapshots.inventory(job.config)
        counts = wording.with_sole_type(counts, job.partition, read[job.cluster])
    return wording.gpu_words(job.config, counts, job.gpu_fraction, job.shards)


@register.filter
def course_title(job: Job) -> str:
    return course_limits.course_title(job.cluster, job.account)


@register.filter
def has_login_node(user: User) -> bool:
    """Say whether any cluster of someone who has one has a login node."""
    is_usual = all(cluster.supports.login_node for cluster in settings.SITE.clusters)
    return is_usual or bool(people.shell_clusters_for(user))


@register.filter
def with_usage(users: Iterable[User]) -> list[tuple[User, usage.Usage]]:
    totals = usage.recent(users)
    return [(user, totals[user.pk]) for user in users]


@register.filter
def usage_of(user: User) -> usage.Usage:
    return usage.recent([user])[user.pk]


@register.filter
def numbered(text: str) -> str:
    """Put each line in an element of its own, which the style sheet numbers."""
    lines = text.removesuffix("\n").split("\n")
    return text if len(lines) > 2000 else format_html_join("", "<span>{}\n</span>", zip(lines))
