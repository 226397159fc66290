"""Keeps users' code until their jobs are sent, and for a while after, so that they can be run again."""

from datetime import timedelta

from django.utils import timezone
from django.utils.translation import gettext as _

from accounts.models import User
from clusters.site import Cluster
from schedulers.errors import Refused
from schedulers.kubernetes.code import tarball
from schedulers.ray import code
from workloads.models import Code

KEEP = timedelta(days=30)
MAX_BYTES_EACH = 300 * 2**20  # For one person. Beyond it, what they used longest ago goes.


def zip_of(files: list[tuple[str, bytes]]) -> bytes:
    """What a browser sent, by name: one zip of a folder, or some files."""
    is_zip = len(files) == 1 and files[0][0].lower().endswith(".zip")
    return code.pack(code.unpack(files[0][1]) if is_zip else dict(files))


def keep(user: User, cluster: Cluster, archive: bytes) -> str:
    """Returns its digest. Raises Refused for a zip that the cluster could not take."""
    (tarball if cluster.kubernetes else code.read)(archive)
    mine, digest = Code.objects.filter(owner=user), code.digest(archive)
    if not mine.filter(digest=digest).update(used_at=timezone.now()):
        Code.objects.bulk_create(
            [Code(owner=user, digest=digest, archive=archive, size=len(archive))], ignore_conflicts=True
        )
    total = 0
    for key, size in mine.order_by("-used_at").values_list("pk", "size"):
        if (total := total + size) > MAX_BYTES_EACH:
            mine.filter(pk=key).delete()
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
    Code.objects.filter(used_at__lt=timezone.now() - KEEP).delete()


def _gone() -> Refused:
    return Refused(_("The portal no longer has this job's code. Upload it again."), field="working_dir")
