from collections.abc import AsyncIterator

from django.http import HttpResponse, StreamingHttpResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_GET

from accounts import audit
from accounts.models import User
from accounts.web import Request, for_admins, page_of, query

_ROWS_AT_ONCE = 2000


@require_GET
@for_admins
def index(request: Request) -> HttpResponse:
    person = _person(request)
    events = audit.search(query(request), person)
    return render(request, "accounts/audit.html", {"page": page_of(request, events), "person": person})


@require_GET
@for_admins
def export(request: Request) -> StreamingHttpResponse:
    events = audit.search(query(request), _person(request)).order_by("pk").values_list("pk", *audit.COLUMNS)

    async def pieces() -> AsyncIterator[str]:
        # The byte-order mark tells Excel that the file is UTF-8.
        yield "\ufeff" + audit.as_csv([["id", "time", "action", "by", "about", "detail"]])
        last = 0
        while rows := [row async for row in events.filter(pk__gt=last)[:_ROWS_AT_ONCE]]:
            yield audit.as_csv(rows)
            last = rows[-1][0]

    headers = {"Content-Disposition": 'attachment; filename="audit.csv"'}
    return StreamingHttpResponse(pieces(), content_type="text/csv; charset=utf-8", headers=headers)


def _person(request: Request) -> User | None:
    number = query(request, "person")
    return get_object_or_404(User, pk=number if number.isdecimal() else 0) if number else None
