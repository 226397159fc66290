from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import Http404

from accounts.web import Request
from workspace.sessions.models import Session


def own_session(request: Request, session_id: UUID | str) -> Session:
    """Return the user's session. Another person's session and one that does not exist look the same."""
    try:
        return Session.objects.visible_to(request.user).get(pk=session_id)
    except (Session.DoesNotExist, ValidationError):
        raise Http404 from None
