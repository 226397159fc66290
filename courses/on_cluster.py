"""Give a course its Slurm account, limits and reservations, through the helper."""

import hashlib
import math
from datetime import timedelta
from typing import Any

from django.utils import timezone

from accounts.provisioning import helper_client
from clusters import polling, snapshots
from clusters.ledger.prices import Prices
from courses import lab_hours
from courses.models import Course
from schedulers.errors import SchedulerError

RESEND_AFTER, RETRY_AFTER = timedelta(hours=1), timedelta(minutes=1)


def gpu_minutes(course: Course, hours: float | None) -> dict[str, int]:
    """Return a budget as GrpTRESMins. Slurm counts each type apart, so each may take the whole of it.

    When the weighed sum over the types reaches the budget, the portal sets the GPUs at once to zero.
    """
    cluster = course.config
    if hours is None or cluster is None:
        return {}
    prices = Prices(cluster)
    minutes = {name: max(math.ceil(round(60 * hours / prices.type_of(name).weight, 6)), 1) for name in prices.kinds}
    typed = {f"gres/gpu:{name}": amount for name, amount in minutes.items() if name}
    return typed | {"gres/gpu": max(minutes.values())} if minutes else {}


def update(course: Course) -> None:
    """Send the terms when they have changed, and otherwise once an hour, which undoes changes made by hand."""
    cluster, rows = course.config, Course.objects.filter(pk=course.pk)
    if cluster is None or course.handed_back_at or (state := snapshots.state(cluster)).nodes_at is None or state.error:
        return
    if not (cluster.provisioning and cluster.provisioning.slurm_account):
        course.is_ready = bool(course.is_ready or rows.update(is_ready=True))
        return
    asked: dict[str, Any] = {
        "name": course.account,
        "owner": course.mark.hex,
        "parent": cluster.provisioning.slurm_account,
        "gpus": 0 if course.is_spent else course.all_gpus,
        "budget": gpu_minutes(course, course.gpu_hours),
        "reservations": lab_hours.reservations(course),
    }
    digest, now = hashlib.sha256(repr(asked).encode()).hexdigest(), timezone.now()
    if digest == course.sent and now < course.send_at:
        return
    rows.update(sent=digest, send_at=now + RETRY_AFTER)
    try:
        faults = helper_client.call(cluster, "set-group", **asked)["faults"]
        course.is_ready = bool(rows.update(is_ready=True))
        faults += helper_client.call(cluster, "set-reservations", **asked)["faults"]
        fault = " ".join(dict.fromkeys(faults))
    except SchedulerError as error:
        fault = str(error)
    rows.update(fault=fault[:1000], send_at=now + (RETRY_AFTER if fault else RESEND_AFTER))
    if digest != course.sent:
        polling.reread_catalog(cluster.name)
