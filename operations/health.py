"""These checks need none of a cluster's keys. The health page and the doctor both run them."""

import shutil
import tempfile
from datetime import datetime, timedelta
from functools import partial

import redis
from django.conf import settings
from django.db import DatabaseError, connection
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.html import strip_tags
from django.utils.translation import gettext as _

from accounts.models import Account, Notice
from clusters import snapshots
from clusters.models import ClusterState
from clusters.site import Cluster
from core import clock
from core.live.topics import STALE_AFTER
from core.templatetags.live import age
from courses.grading import backlog
from jobs.models import Job
from operations import schema
from operations.findings import Check, CheckWarning, Fault, suggest_fix
from operations.models import Backup
from schedulers.types import State

LATE = timedelta(minutes=5)
BACKUP_EVERY = timedelta(days=7)
MIN_FREE_BYTES = 2**30


def ago(moment: datetime) -> str:
    return strip_tags(age(moment))


def checks() -> dict[str, Check]:
    found: dict[str, Check] = {"database": database}
    if settings.BROKER_URL:
        found["broker"] = broker
    found |= {"worker": worker, "data folder": data_folder, "outgoing mail": outgoing_mail, "web apps": web_apps}
    found |= {"backup": backup, "accounts": accounts, "grading": grading}
    return found | {f"{cluster.name}: polling": partial(polling, cluster) for cluster in settings.SITE.clusters}


def database() -> str:
    with suggest_fix(_("Start the database, and check PORTAL_DATABASE_URL."), DatabaseError):
        applied = schema.applied()
    if applied - schema.shipped():
        fix = _("Run that release here too, or restore the backup from before the upgrade.")
        raise Fault(_("A later release has changed the database."), fix)
    if schema.shipped() - applied:
        raise Fault(_("The database is older than this release."), _("Restart the portal, which brings it up to date."))
    return _("%s answers, and is up to date") % connection.display_name


def broker() -> str:
    fix = _("Start Redis, and check the address and password in PORTAL_BROKER_URL.")
    with (
        suggest_fix(fix, redis.RedisError, ValueError),
        redis.Redis.from_url(settings.BROKER_URL, socket_timeout=3, socket_connect_timeout=3, retry=None) as client,
    ):
        client.ping()
    return _("Redis answers")


def _last_poll() -> datetime | None:
    """Return the time of the last poll. A failed one counts too: the schedule sent it, and a worker ran it."""
    moments = (moment for row in ClusterState.objects.values_list("queue_at", "failed_at") for moment in row if moment)
    return min(moments, key=clock.age, default=None)


def worker_is_up() -> bool:
    last = _last_poll()
    return last is not None and clock.age(last) < STALE_AFTER


def worker() -> str:
    last = _last_poll()
    text = _("last polled %s") % ago(last) if last else _("No cluster has been polled yet.")
    if worker_is_up():
        return text
    if not settings.BROKER_URL:
        raise CheckWarning(text, _("Start gpu-portal serve, which does the work itself where there is no broker."))
    raise Fault(text, _("Start gpu-portal worker and gpu-portal beat, with the same database and broker as the web."))


def data_folder() -> str:
    fix = _("Make room on the disk of PORTAL_DATA_DIR, and let the portal's user write there.")
    with suggest_fix(fix, OSError), tempfile.TemporaryFile(dir=settings.DATA_DIR, buffering=0) as probe:
        probe.write(b"probe")
    free = shutil.disk_usage(settings.DATA_DIR).free
    if free < MIN_FREE_BYTES:
        raise CheckWarning(_("Only %s is free.") % filesizeformat(free), fix)
    return _("%s free") % filesizeformat(free)


def outgoing_mail() -> str:
    if folder := getattr(settings, "EMAIL_FILE_PATH", None):
        text = _("Mail is written to %s, and reaches nobody.") % folder
        raise CheckWarning(
            text, _("Set PORTAL_EMAIL_URL to your mail server, such as smtp+tls://USER:PASSWORD@HOST:587.")
        )
    if late := Notice.objects.exclude(mail_due_at=None).filter(created_at__lt=timezone.now() - LATE).count():
        raise Fault(_("Messages that are late: %d.") % late, _("Run gpu-portal doctor, which tries the mail server."))
    return _("none is late")


def web_apps() -> str:
    if not settings.APPS_URL:
        fix = _("Set PORTAL_APPS_URL, such as https://*.gpu-apps.example.edu, with a wildcard name and certificate.")
        raise CheckWarning(_("JupyterLab and other web apps are refused."), fix)
    return str(settings.APPS_URL)


def backup() -> str:
    last, fix = last_backup(), _("Run gpu-portal backup FILE every night, and keep the file on another machine.")
    if last is None:
        raise CheckWarning(_("None has been made."), fix)
    if timezone.now() - last > BACKUP_EVERY:
        raise CheckWarning(_("The last was made %s.") % ago(last), fix)
    return _("made %s") % ago(last)


def last_backup() -> datetime | None:
    return Backup.objects.order_by("-made_at").values_list("made_at", flat=True).first()


def accounts() -> str:
    if failing := Account.objects.filter(failures__gt=0).count():
        text = _("Accounts with a failed step: %d.") % failing
        raise CheckWarning(text, _("People, then Cluster accounts, says what failed for each."))
    return _("no step has failed")


def grading() -> str:
    if faults := backlog.faults():
        raise CheckWarning(" ".join(faults), _("See what grading needs of a cluster, in docs/grading.md."))
    return _("no fault of a cluster holds up a hand-in")


def polling(cluster: Cluster) -> str:
    state, fix = snapshots.state(cluster), _("Run gpu-portal doctor where the worker runs.")
    if state.error:
        raise Fault(state.error, fix)
    if state.queue_at is None or state.is_stale:
        raise CheckWarning(_("Its queue has not been read lately."), _("See to the worker first."))
    if state.accounting_error:
        text = _("Its accounting is not answering, so past jobs and GPU hours are behind: %s") % state.accounting_error
        raise CheckWarning(text, _("Start slurmdbd and its database. The portal catches up by itself."))
    if snapshots.catalog(cluster).hidden_from_poller:
        raise CheckWarning(
            _("PrivateData in slurmdbd.conf hides other people's jobs or accounts from the portal."), fix
        )
    unsent = Job.objects.filter(cluster=cluster.name, state__in=(State.NEW, State.SUBMITTING))
    if late := unsent.filter(created_at__lt=timezone.now() - LATE).count():
        raise CheckWarning(_("Jobs that have waited over five minutes to be sent: %d.") % late, fix)
    return _("the queue was read %s") % ago(state.queue_at)


WITHOUT_DATABASE = (broker, data_folder, web_apps)
