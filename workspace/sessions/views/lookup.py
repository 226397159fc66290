from uuid import UUID

from django.core.exceptions import ValidationError
from django.http import Http404

from accounts.web import Request
from workspace.sessions import staff_access
from workspace.sessions.models import Session, Visit


def own_session(request: Request, session_id: UUID | str) -> Session:
    """Return the user's session. Another person's session and one that does not exist look the same."""
    try:
        return Session.objects.visible_to(request.user).get(pk=session_id)
    except (Session.DoesNotExist, ValidationError):
        raise Http404 from None


def usable_session(request: Request, session_id: UUID) -> tuple[Session, Visit | None] | None:
    """Return the user's own session, or one that they are let into, with their visit. None means that it is over."""
    session = Session.objects.select_related("job", "owner").filter(pk=session_id).first()
    if session is None:
        raise Http404
    if session.owner == request.user:
        return session, None
    if visit := staff_access.visit(session, request.user):
        return session, visit
    if staff_access.was_invited(session, request.user):
        return None
    raise Http404
