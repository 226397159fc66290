from uuid import UUID

from django.http import Http404

from accounts.web import Request
from clusters.queries import written_once
from jobs.models import Job

_own = written_once(lambda owner, job_id: Job.objects.visible_to(owner).filter(pk=job_id).order_by())


def own_job(request: Request, job_id: UUID | str) -> Job:
    """Another person's job and a job that does not exist look the same."""
    try:
        return _own(request.user.pk, UUID(str(job_id)))[0]
    except (IndexError, ValueError):
        raise Http404 from None
