from uuid import UUID

from django.http import Http404

from accounts.web import Request
from jobs.models import Job
from jobs.shell import opening


def own_job(request: Request, job_id: UUID | str) -> Job:
    """Return the user's job with its script and logs, for which Slurm is asked if it is from a shell."""
    return opening.opened(stored_job(request, job_id))


def stored_job(request: Request, job_id: UUID | str) -> Job:
    """Return the user's job, or raise Http404. Another person's job and a job that does not exist look the same."""
    try:
        return Job.with_shell.visible_to(request.user).get(pk=UUID(str(job_id)))
    except (Job.DoesNotExist, ValueError):
        raise Http404 from None


def earlier_job(request: Request) -> Job | None:
    """Return the job that a form is to start from, if the address names one."""
    return own_job(request, request.GET["from"]) if "from" in request.GET else None
