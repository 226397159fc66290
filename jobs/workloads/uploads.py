"""Keeps users' code until their jobs are sent, and for a while after, so that they can be run again."""

from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import User
from clusters.site import Cluster
from jobs.models import Job
from jobs.workloads.models import Code
from schedulers.errors import Refused
from schedulers.kubernetes.code import tarball
from schedulers.ray import code

KEEP = timedelta(days=30)
MAX_BYTES_EACH = 300 * 2**20  # Beyond this, the code that a person used longest ago is dropped.


def add(user: User, cluster: Cluster, digest: str, files: list[tuple[str, bytes]]) -> str:
    """Keep what a browser sent, by name, together with what the form has already. Return the new digest."""
    earlier = Code.objects.filter(owner=user, digest=digest).first()
    return keep(user, cluster, code.add_uploads(bytes(earlier.archive) if earlier else b"", files))


def keep(user: User, cluster: Cluster, archive: bytes) -> str:
    """Store a zip and return its digest. Raise Refused for one that the cluster could not take."""
    (tarball if cluster.kubernetes else code.read)(archive)
    mine, digest = Code.objects.filter(owner=user), code.digest(archive)
    if not mine.filter(digest=digest).update(used_at=timezone.now()):
        Code.objects.bulk_create(
            [Code(owner=user, digest=digest, archive=archive, size=len(archive))], ignore_conflicts=True
        )
    total = 0
    for key, size in mine.order_by("-used_at").values_list("pk", "size"):
        if (total := total + size) > MAX_BYTES_EACH:
            _drop(mine.filter(pk=key))
    return digest


def require(user: User, digest: str) -> None:
    if not Code.objects.filter(owner=user, digest=digest).update(used_at=timezone.now()):
        raise _gone()


def archive_of(user: User, digest: str) -> bytes:
    found = Code.objects.filter(owner=user, digest=digest).first()
    if found is None:
        raise _gone()
    return bytes(found.archive)


def drop_old() -> None:
    _drop(Code.objects.filter(used_at__lt=timezone.now() - KEEP))


def _drop(codes: QuerySet[Code]) -> None:
    """Delete the code, except what an unsent job names."""
    codes.exclude(Exists(Job.objects.unsent().filter(owner=OuterRef("owner"), code_digest=OuterRef("digest")))).delete()


def _gone() -> Refused:
    return Refused(_("The portal no longer has this job's code. Upload it again."), field="working_dir")
