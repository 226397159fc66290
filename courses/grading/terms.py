"""Say whether a course can grade, and how much of the cluster its grading may take."""

from dataclasses import replace

from django.utils.translation import gettext as _

from accounts import limits
from accounts.provisioning import service_accounts
from clusters import gpus, snapshots
from courses.models import Course, Grader

SPARE_MINUTES = 2  # A job has this long for all but its programs, whose time is kept on the node.
MEMBERS_WORTH = 4  # Where a course has no limit for all together, grading may take what this many members may.


def why_not(course: Course) -> str:
    """Return why this course has no automatic grading, or nothing if it has."""
    cluster = course.config
    if not course.is_course or course.handed_over_at:
        return _("Only a course has automatic grading, and not a research project or an account that was handed over.")
    if cluster and cluster.transport == "local":
        return _("The trial has no automatic grading, because it runs every job as whoever started it.")
    if not (cluster and cluster.supports.login_node):
        return _("Automatic grading needs a Slurm cluster, and this course is not on one.")
    if not (cluster.grading.user or service_accounts.can_make(cluster)):
        return _("Grading needs a Unix account of its own. Ask an admin to name one in [clusters.grading].")
    return ""


def share(course: Course) -> int:
    """Return how many grading jobs the course may have at once. Each has one GPU at most."""
    return max(course.all_gpus // 2 if course.all_gpus else MEMBERS_WORTH * course.gpus, 1)


def places(course: Course) -> dict[tuple[str, str], str]:
    """Return a label for each partition and GPU type that a grader can be pinned to, the most modest first."""
    assert course.config
    rights = replace(limits.of(course.lead, course.config), groups=[])  # The grading account is in no group of theirs.
    partitions = sorted(rights.partitions(course.account), key=lambda partition: not partition.is_default)
    found = {
        (partition.name, stock.type.key): f"{stock.type.count_of(1)} ({partition.name})"
        for partition in partitions
        for stock in gpus.stock(course.config, rights.nodes([partition]))
    }
    return found | {(partition.name, ""): _("No GPU (%s)") % partition.name for partition in partitions}


def longest(course: Course, partition: str) -> int | None:
    """Return the most minutes that one job may have."""
    assert course.config
    own = (part.max_minutes for part in snapshots.catalog(course.config).partitions if part.name == partition)
    return min(filter(None, [*own, course.job_hours and course.job_hours * 60]), default=None)


def job_minutes(grader: Grader) -> int:
    return grader.minutes * grader.programs + SPARE_MINUTES
