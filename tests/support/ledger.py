"""Short ways to a cluster of a given shape, and to what each page says that a course has used."""

from datetime import date, timedelta

from django.utils import timezone

from clusters import history, snapshots
from clusters.ledger.prices import Prices
from clusters.models import ClusterState
from clusters.site import Gpu
from courses import exports, reporting, upkeep
from courses.models import Course
from jobs import usage
from monitor import trends
from schedulers.types import Node


def node(name, gpus, **fields):
    return Node(name, ["mig"], "idle", True, 24, 0, 1024, 0, gpus, {}, **fields)


def with_nodes(*nodes):
    ClusterState.objects.update(nodes=snapshots.NODES.dump_python(list(nodes), mode="json"), nodes_at=timezone.now())


def with_gpus(app, described):
    """Change the site file's [clusters.gpus]."""
    cluster = app.cluster.model_copy(update={"gpus": {name: Gpu(**keys) for name, keys in described.items()}})
    app.use(app.settings.SITE.model_copy(update={"clusters": [cluster]}))


def see_queue(app, records, at):
    """Do what the poller does with a reading of the queue."""
    history.store_ended_in_queue(app.cluster, records)
    snapshots.store_queue(app.cluster, records)
    ClusterState.objects.update(queue_at=at)


def ago(**span):
    return timezone.now().replace(microsecond=0) - timedelta(**span)


def whole(course):
    return reporting.Span([course], date(2000, 1, 1), date(2100, 1, 1))


def gpu_hours_everywhere(app, course):
    """Return the GPU hours by where they are shown, on a cluster that runs only this course's jobs."""
    report = whole(course).total.gpu_hours  # Before the periodic task, which a report must not depend on.
    upkeep.run()
    members = list(course.members.exclude(user=None).select_related("user"))
    prices = Prices(app.cluster)
    return {
        "report": report,
        "report after summing": whole(course).total.gpu_hours,
        **{
            name: sum(line.gpu_hours for line in table.lines)
            for name, table in reporting.of_course(whole(course)).items()
        },
        "course's budget": Course.objects.get(pk=course.pk).used_hours,
        "members' budgets": sum(member.used_hours for member in members),
        "charts": sum(trends.gpu_hours_of(prices, use) for use in trends.sums(app.cluster).values()),
        "People page": sum(total.gpu_hours for total in usage.recent(member.user for member in members).values()),
    }


def exported_gpu_hours(course):
    return sum(row[7] for row in list(exports.runs_of(whole(course)))[1:])
