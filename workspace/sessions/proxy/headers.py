"""Decide which headers cross the proxy."""

import re

from django.conf import settings

from workspace.sessions.agent_client import Target
from workspace.sessions.proxy.common import Headers, Scope, header

_ONE_HOP = {b"connection", b"keep-alive", b"proxy-authorization", b"proxy-connection", b"te", b"trailer", b"upgrade"}
_NOT_INWARD = _ONE_HOP | {b"cookie", b"authorization", b"expect", b"x-forwarded-proto"}
_NOT_FROM_VISITORS = _NOT_INWARD | {b"accept-encoding"}  # The token could not be masked in a compressed answer.
# Some of these would act on the whole domain, which the portal may share.
_NOT_OUTWARD = _ONE_HOP | {b"transfer-encoding", b"date", b"server", b"clear-site-data", b"strict-transport-security"}
_ADDED = [
    (b"content-security-policy", b"frame-ancestors 'self'"),
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"origin-agent-cluster", b"?1"),
    (b"referrer-policy", b"same-origin"),
]


def cookie_name() -> str:
    return "__Host-gpu-portal-pass" if settings.APPS_URL.startswith("https:") else "gpu-portal-pass"


def browser_cookie_name() -> str:
    """Return the name of the cookie that ties a ticket to the browser that asked for it."""
    return f"{cookie_name()}-browser"


def set_cookie(name: str, value: str) -> tuple[bytes, bytes]:
    secure = "; Secure" if settings.APPS_URL.startswith("https:") else ""
    return b"set-cookie", f"{name}={value}; Path=/; HttpOnly; SameSite=Lax{secure}".encode()


def inward(scope: Scope, target: Target) -> Headers:
    """Return the headers for the app, which gets its own token and never the pass."""
    dropped = _NOT_FROM_VISITORS if target.is_for_visitor else _NOT_INWARD
    headers = [(name, value) for name, value in scope["headers"] if name not in dropped]
    cookies = [part.strip() for part in header(scope, b"cookie").split(";")]
    if kept := "; ".join(cookie for cookie in cookies if cookie and not cookie.startswith(cookie_name())):
        headers.append((b"cookie", kept.encode("latin-1")))
    scheme = settings.APPS_URL.partition(":")[0]
    return [
        *headers,
        (b"x-forwarded-proto", scheme.encode()),
        (b"authorization", f"token {target.report.token}".encode()),
    ]


def outward(headers: Headers, target: Target) -> Headers:
    lowered = ((name.lower(), value) for name, value in headers)
    kept = [(name, value) for name, value in lowered if _may_leave(name, value)]
    if target.is_for_visitor:  # An app's cookie may sign its holder in for weeks.
        token = target.report.token.encode()
        kept = [(name, value) for name, value in kept if name != b"set-cookie" and not (token and token in value)]
    named = {name for name, _value in kept} - {b"content-security-policy"}  # Two policies both apply.
    return kept + [added for added in _ADDED if added[0] not in named]


def _may_leave(name: bytes, value: bytes) -> bool:
    if name == b"set-cookie":
        return not (value.lstrip().startswith(cookie_name().encode()) or re.search(rb"(?i);\s*domain\s*=", value))
    return name not in _NOT_OUTWARD and not name.startswith(b"access-control-")
