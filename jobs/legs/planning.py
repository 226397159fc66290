"""Decides how long a job's legs and its total are, and which jobs can keep going."""

import re

from django.utils.translation import gettext as _

from clusters.site import Cluster
from jobs import amounts
from jobs.fitting import Fit
from schedulers.errors import Refused
from schedulers.slurm import editing, legs, render, unrender, values

DEFAULT_LEGS = 10


def require_requeue(cluster: Cluster) -> None:
    if not cluster.supports.requeues:
        message = _("“Keep going until done” needs a real Slurm cluster, which can requeue a job. Leave it out here.")
        raise Refused(message, field="keep_going")


def plan(minutes: int | None, total: int | None, longest: int | None) -> tuple[int, int]:
    """Return the minutes of a leg and of all legs. A time limit beyond `longest` is taken for the total."""
    if minutes and total and total < minutes:
        raise Refused(_("The total is less than the time limit. Raise it, or leave it empty."), field="total")
    leg = min(filter(None, [minutes, total, longest]), default=None)
    if leg is None:
        raise Refused(_("Give a time limit, which is then the length of each leg."), field="time")
    return leg, total or (minutes if minutes and minutes > leg else min(DEFAULT_LEGS * leg, amounts.MAX_MINUTES))


def offer(script: str, fit: Fit, minutes: int | None) -> tuple[str, str] | None:
    """Return a label and the script as it would keep going, or None if it cannot or already does."""
    is_bash = re.match(r"#!.*\bbash\b", script) and render.SESSION not in script
    if not (minutes and is_bash and fit.cluster.supports.requeues) or fit.request.later or legs.read(script):
        return None
    leg, total = plan(minutes, None, fit.most_minutes)
    changes = legs.options(leg) | {"time": values.format_minutes(leg)}
    header, body = unrender.split(editing.set_options(script, changes))
    label = _("Keep going until done, for up to %(total)s in legs of %(leg)s")
    label %= {"total": amounts.format_limit(total), "leg": amounts.format_limit(leg)}
    return label, header + render.in_legs(body, legs.Legs(total))
