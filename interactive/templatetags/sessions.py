from django import template

from clusters.queries import written_once
from interactive.models import Session
from jobs.models import Job

register = template.Library()
_of_job = written_once(lambda job_id: Session.objects.filter(job=job_id).only("pk").order_by())


@register.filter
def session_address(job: Job) -> str:
    """Empty for a job that is no session."""
    return next((each.get_absolute_url() for each in _of_job(job.pk)), "")
