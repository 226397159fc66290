"""Decide who may use a session. The portal's pages give out passes, and the proxy checks one on every request."""

import hashlib
import re
import secrets
from dataclasses import replace
from datetime import timedelta
from urllib.parse import urlencode, urlsplit
from uuid import UUID

from django.conf import settings
from django.contrib.auth import HASH_SESSION_KEY, SESSION_KEY
from django.db.models import Q
from django.utils import timezone
from django.utils.crypto import constant_time_compare

from accounts import people
from workspace.sessions import agent_client, catalog, staff_access
from workspace.sessions.models import Pass, Session, Visit

ENTRANCE = "/_gpu-portal/enter"
TICKET_LIFETIME = timedelta(seconds=30)


def origin_of(session_id: UUID) -> str:
    """Return the session's origin. Each has its own, so one app's page cannot read another's."""
    return str(settings.APPS_URL.replace("*", session_id.hex))


def session_at(host: str) -> UUID | None:
    suffix = (urlsplit(settings.APPS_URL).hostname or "").removeprefix("*")
    found = suffix and re.fullmatch(rf"([0-9a-f]{{32}}){re.escape(suffix)}(:\d+)?", host.lower())
    return UUID(found[1]) if found else None


def admit(session: Session, sign_in_key: str, visit: Visit | None = None) -> None:
    """Give a sign-in a pass to a terminal or a desktop, whose page is the portal's own."""
    if not session.passes.filter(sign_in=sign_in_key, visit=visit).exists():
        session.passes.create(sign_in_id=sign_in_key, visit=visit)


def digest(secret: str) -> str:
    """Return what stands for a secret in the database or an address. A browser's own never leaves its cookie."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def entrance_url(session: Session, sign_in_key: str, path: str, mark: str, visit: Visit | None = None) -> str:
    """Return an address that works once, briefly, for the browser with that mark. One with none is first given one."""
    query = {"next": path}
    if re.fullmatch("[0-9a-f]{64}", mark):
        query["ticket"] = secrets.token_urlsafe(32)
        session.passes.exclude(ticket="").exclude(_is_fresh()).delete()
        session.passes.create(sign_in_id=sign_in_key, ticket=digest(query["ticket"]), browser=mark, visit=visit)
    return f"{origin_of(session.pk)}{ENTRANCE}?{urlencode(query)}"


def redeem(session_id: UUID, ticket: str, browser_secret: str) -> str | None:
    """Return the value of the pass's cookie. A ticket that another browser shows is spent too."""
    cookie = secrets.token_urlsafe(32)
    shown = Pass.objects.filter(session=session_id, ticket=digest(ticket))
    if browser_secret and shown.filter(_is_fresh(), browser=digest(browser_secret)).update(
        ticket="", cookie=digest(cookie)
    ):
        return cookie
    shown.delete()
    return None


def target_for(session_id: UUID, *, cookie: str | None = None, sign_in_key: str = "") -> agent_client.Target | None:
    """Return the target if the session is up, its owner may use it, and the holder is signed in as them or a guest."""
    if cookie is None and not sign_in_key.isalnum():
        return None
    held = {"sign_in": sign_in_key} if cookie is None else {"cookie": digest(cookie)}
    found = (
        Pass.objects.filter(session=session_id, sign_in__expire_date__gt=timezone.now(), **held)
        .select_related("sign_in", "session__owner", "session__job", "visit__invitation", "visit__visitor")
        .defer("session__job__script", "session__job__typed", "session__job__records")
        .order_by("-pk")
        .first()
    )
    if found is None:
        return None
    session, signed = found.session, found.sign_in.get_decoded()
    owner, visit = session.owner, found.visit
    holder = visit.visitor if visit else owner
    is_holder = signed.get(SESSION_KEY) == str(holder.pk)
    # A new password signs other browsers out.
    if not (is_holder and constant_time_compare(signed.get(HASH_SESSION_KEY, ""), holder.get_session_auth_hash())):
        return None
    cluster = session.config
    if cluster is None or not people.may_act_as(owner, cluster.name, session.login):
        return None
    if not (session.job or session.inside or catalog.allows_login_shell(cluster)):
        return None
    target = agent_client.target_of(session) if session.state == "ready" else None
    if target and visit:
        return replace(target, is_for_visitor=True) if staff_access.continue_visit(session, visit) else None
    return target


def _is_fresh() -> Q:
    now = timezone.now()
    return Q(created_at__range=(now - TICKET_LIFETIME, now + TICKET_LIFETIME))  # The clock may have been set back.
