"""Tells someone who fills in a form that their own running work holds the GPUs which they may have."""

from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from accounts.limits.allowances import least
from accounts.models import User
from clusters.models import QueueEntry
from jobs.choices import Choices
from jobs.waiting.limits import GPUS
from jobs.waiting.others import MOST_LISTED, Wait, find, listed
from schedulers.types import State


def would_wait(user: User, choices: Choices) -> Wait | None:
    """Name the person's running jobs if they leave no room for these GPUs. It reads only what the poller has stored."""
    rights, account = choices.rights, choices.account
    allowance = rights.allowances.get(account) or rights.allowances.get("")
    most = least(allowance.gpus if allowance else None, rights.own_limit(account, choices.partition, GPUS))
    if not choices.count or most is None:
        return None
    running = QueueEntry.objects.filter(cluster=choices.cluster.name, user=rights.username, state=State.RUNNING)
    running = (
        running.filter(account=account) if account else running.exclude(account__in=filter(None, choices.accounts))
    )
    rows = list(running.filter(gpu_count__gt=0).values_list("job_id", "gpu_count"))
    held = sum(count for _number, count in rows)
    if not rows or held + choices.count <= most:
        return None
    holders = find(user, choices.cluster, list(dict.fromkeys(str(number) for number, _count in rows)))
    if most == held == 1:
        text = _("%(jobs)s holds your one GPU. This one would wait until you stop that, or until it ends.")
    else:
        text = ngettext(
            "%(jobs)s holds %(held)d of the %(most)d GPUs that you may use at once. This one would wait for it.",
            "%(jobs)s hold %(held)d of the %(most)d GPUs that you may use at once. This one would wait for them.",
            len(holders),
        )
    return Wait(text % {"jobs": capfirst(listed(holders)), "held": held, "most": most}, holders[:MOST_LISTED])
