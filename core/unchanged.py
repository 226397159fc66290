"""Keeps a form that was left open from overwriting, or approving, what someone else has changed since.

`{% unchanged record "some fields" %}` puts a digest of each field into the form. `core.once` has them compared with the
database before the view runs.
"""

import json
from typing import Any, NamedTuple

from django.apps import apps
from django.core import signing
from django.core.exceptions import BadRequest
from django.db.models import Model
from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.utils.crypto import salted_hmac
from django.utils.http import url_has_allowed_host_and_scheme

FIELD = "_unchanged"


class Seen(NamedTuple):
    """A record as a form showed it."""

    model: str
    pk: str
    digests: dict[str, str]


def token(record: Model, fields: list[str]) -> str:
    return signing.dumps(Seen(record._meta.label, str(record.pk), _digests(record, fields)), salt=FIELD)


def posted(request: HttpRequest) -> list[Seen]:
    try:
        return [Seen(*signing.loads(signed, salt=FIELD)) for signed in request.POST.getlist(FIELD)]
    except signing.BadSignature as error:
        raise BadRequest("The form is damaged. Open its page again.") from error


def typed(request: HttpRequest) -> list[tuple[str, list[str]]]:
    """Return a form's fields. One whose name starts with an underscore is the page's own, and is left out."""
    return [field for field in request.POST.lists() if not field[0].startswith(("_", "csrfmiddlewaretoken"))]


def refuse_stale(request: HttpRequest, records: list[Seen]) -> HttpResponseBase | None:
    """Return an error page if a record has changed. A record that is gone is left to the view."""
    changed = []
    for seen in records:
        record = apps.get_model(seen.model)._default_manager.filter(pk=seen.pk).first()
        now = _digests(record, list(seen.digests)) if record else seen.digests
        changed += [name.replace("_", " ") for name, digest in seen.digests.items() if now[name] != digest]
    if not changed:
        return None
    page = request.headers.get("Referer", "")
    context = {  # The page shows no stored value, which its reader may no longer be allowed to see.
        "changed": list(dict.fromkeys(changed)),
        "sent": [(name.replace("_", " "), ", ".join(values)) for name, values in typed(request) if any(values)],
        "page": page if url_has_allowed_host_and_scheme(page, request.get_host()) else "",
    }
    return render(request, "core/stale.html", context, status=409)


def _digests(record: Any, fields: list[str]) -> dict[str, str]:
    values = {name: json.dumps(record.serializable_value(name), sort_keys=True, default=str) for name in fields}
    return {name: salted_hmac(FIELD, value, algorithm="sha256").hexdigest()[:12] for name, value in values.items()}
