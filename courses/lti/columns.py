"""Give the platform a link to an assignment, and keep its column of the gradebook in step."""

from typing import Any

from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _
from pylti1p3.assignments_grades import AssignmentsGradesService
from pylti1p3.deep_link import DeepLink
from pylti1p3.lineitem import LineItem

from accounts import audit
from accounts.models import User
from core import live
from core.live import topics
from courses import rights
from courses.lti import calls, keys, launching
from courses.lti.claims import Gradebook, Message
from courses.lti.models import Column, Link
from courses.models import Assignment, HandInRules

SCOPES = [
    f"https://purl.imsglobal.org/spec/lti-ags/scope/{name}" for name in ("lineitem", "lineitem.readonly", "score")
]
_DEEP_LINKING = "https://purl.imsglobal.org/spec/lti-dl/claim"
_LINE_ITEM = "application/vnd.ims.lis.v2.lineitem+json"


def terms_of(assignment: Assignment) -> dict[str, Any]:
    """Return the full mark and the due time, as a line item names them, or nothing if it is not marked."""
    rules = HandInRules.objects.filter(assignment=assignment, points__gt=0).first()
    if rules is None:
        return {}
    return {"scoreMaximum": rules.points, "endDateTime": rules.due_at and rules.due_at.isoformat(timespec="seconds")}


def deep_link(link: Link, message: Message, assignment: Assignment | None, by: User) -> str:
    """Return the signed answer to a request for a link. With no assignment, it leads to the course's page.

    The link names the assignment by its folder, so it still works when both courses are copied to the next term.
    """
    assert message.deep_linking
    item: dict[str, Any] = {
        "type": "ltiResourceLink",
        "title": str(assignment or link.course),
        "url": launching.absolute("lti:launch"),
        "window": {"targetName": "_blank"},
    }
    if assignment:
        item["custom"] = {"assignment": assignment.slug}
        if terms := terms_of(assignment):
            item["lineItem"] = {
                "scoreMaximum": terms["scoreMaximum"],
                "label": str(assignment),
                "resourceId": assignment.slug,
            }
            item |= {"submission": {"endDateTime": terms["endDateTime"]}} if terms["endDateTime"] else {}
        note(link, assignment)
    request: Any = message.deep_linking.model_dump()
    signer = DeepLink(keys.registration(link.platform), message.deployment, request)
    answer = signer.get_message_jwt([]) | {f"{_DEEP_LINKING}/content_items": [item]}  # Its own items have no due time.
    audit.record("lti.deep_link", by, by, f"{item['title']} in {link}")
    token: str = signer.encode_jwt({name: value for name, value in answer.items() if value is not None})  # type: ignore[no-untyped-call]
    return token


@transaction.atomic
def note(link: Link, assignment: Assignment, url: str = "", resource_link_id: str = "") -> None:
    """Note that the platform links to the assignment. Each column that a launch names gets its marks."""
    rights.locked(link.course)
    known = link.columns.filter(assignment=assignment)
    if not Link.objects.filter(pk=link.pk).exists() or (url and known.filter(url=url).exists()):
        return
    unnamed = known.filter(url="")
    if url or resource_link_id:
        unnamed.update(url=url, resource_link_id=resource_link_id, fault="", retry_at=timezone.now())
    if not (known.filter(url=url) if url else known).exists():
        link.columns.create(
            assignment=assignment, url=url, resource_link_id=resource_link_id, terms=terms_of(assignment)
        )
    live.announce(topics.lti(link.course_id))


def service(link: Link, connector: calls.Connector) -> AssignmentsGradesService:
    allowed: Any = {"scope": [scope for scope in SCOPES if scope in link.scopes], "lineitems": link.columns_url}
    return AssignmentsGradesService(connector, allowed)


def locate(column: Column, connector: calls.Connector) -> None:
    """Look for the column that the deep link asked for. One is made only for a link that has been seen to exist."""
    link, task = column.link, column.assignment
    gradebook, found = service(link, connector), None
    with calls.reading_answers():
        if link.columns_url and gradebook.can_read_lineitem():
            found = _search(gradebook, task.slug)
        if not found and link.columns_url and column.resource_link_id and gradebook.can_create_lineitem():
            new: Any = terms_of(task) | {"label": str(task), "resourceId": task.slug}
            found = gradebook.create_lineitem(LineItem(new | {"resourceLinkId": column.resource_link_id})).get_id()
        url = Gradebook(lineitem=found).lineitem
    if not url:
        raise calls.Refused(_("The platform has named no column for it. Open its link there once."))
    note(link, task, url, column.resource_link_id)


def update_terms(column: Column, connector: calls.Connector) -> None:
    """Pass on a changed full mark or due time. What has not changed here stays as the platform's staff have set it."""
    terms, scopes = terms_of(column.assignment), [scope for scope in SCOPES if scope in column.link.scopes]
    changed = {name: value for name, value in terms.items() if column.terms.get(name) != value}
    if not changed:
        return
    gradebook = service(column.link, connector)
    if not gradebook.can_create_lineitem():
        raise calls.Refused(
            _("The platform does not let the portal change the full mark or the due time. Do so there.")
        )
    with calls.reading_answers():
        there: Any = connector.make_service_request(scopes, column.url, accept=_LINE_ITEM)["body"]
        headers = {"Authorization": f"Bearer {connector.get_access_token(scopes)}", "Content-Type": _LINE_ITEM}
        wanted = {name: value for name, value in (there | changed).items() if value is not None}
        connector.session.put(column.url, json=wanted, headers=headers)  # The library cannot change a line item.
    Column.objects.filter(pk=column.pk).update(terms=terms)


def _search(gradebook: AssignmentsGradesService, resource_id: str) -> str | None:
    url = None
    for _page in range(100):  # The library's own search would follow a loop of pages for ever.
        items, url = gradebook.get_lineitems_page(url)
        found = next((item["id"] for item in items if item.get("resourceId") == resource_id), None)
        if found or not url:
            return found
    return None
