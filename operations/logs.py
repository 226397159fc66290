"""These formatters write log lines as text or as JSON, with the request's id and without secrets."""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime

from django.db import InterfaceError, OperationalError
from django.http import HttpRequest

from core import masking

DATABASE_FAULTS = (OperationalError, InterfaceError)
current_request: ContextVar[HttpRequest | None] = ContextVar("current_request", default=None)

_SECRETS = re.compile(
    r"(?<=://)[^\s/@:]*:[^\s/]*(?=@)"  # This matches an address's user and password.
    r"|(?<=Bearer )[\w.~+/=-]+|\bgpp_[\w-]+|\beyJ[\w-]+\.[\w-]+\.[\w-]+"
    r"|(?<=/accounts/link/)[\w-]+"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----[^-]*"
)


def route_of(request: HttpRequest) -> str:
    """Return the URL pattern, to log instead of the path, which may hold a sign-in link's secret or a name."""
    return f"/{request.resolver_match.route}" if request.resolver_match else ""


def without_secrets(text: str, request: HttpRequest | None = None) -> str:
    if request and (match := request.resolver_match) and (match.args or match.kwargs):
        text = text.replace(request.path, route_of(request))
    return masking.mask(_SECRETS.sub("[secret]", text))


def _request_of(record: logging.LogRecord) -> HttpRequest | None:
    """Return the record's request. Django logs an error status after the middleware returns, and names it then."""
    named = getattr(record, "request", None)
    return named if isinstance(named, HttpRequest) else current_request.get()


class Text(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        request, (first, *rest) = _request_of(record), super().format(record).split("\n")
        details = {"request_id": getattr(request, "id", "")} | getattr(record, "details", {})
        first += "".join(f" {key}={value}" for key, value in details.items() if value)
        return without_secrets("\n".join([first, *rest]), request)


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        request = _request_of(record)
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": without_secrets(record.getMessage(), request),
        }
        if request_id := getattr(request, "id", ""):
            line["request_id"] = request_id
        if record.exc_info:
            line["traceback"] = without_secrets(self.formatException(record.exc_info), request)
        return json.dumps(line | getattr(record, "details", {}))


class DatabaseOutageFilter(logging.Filter):
    """This filter logs a database failure in one line. A traceback for every request would fill a disk."""

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and isinstance(error := record.exc_info[1], DATABASE_FAULTS):
            record.msg, record.args, record.exc_info = "The database failed: %s", (str(error),), None
        return True
