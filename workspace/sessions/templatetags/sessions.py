from django import template

from jobs.models import Job
from workspace.sessions.models import Session

register = template.Library()


@register.filter
def session_address(job: Job) -> str:
    """Return the address of a job's session, or nothing for a job that is no session."""
    session = Session.objects.filter(job=job).only("pk").first()
    return session.get_absolute_url() if session else ""
