"""These views take a hand-in, and show its receipt and its files."""

import posixpath
from typing import Any
from uuid import UUID

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from accounts.web import Request, show_validation_errors
from core import arrival, once
from courses import rights
from courses.handin import copies, folders, handing_in, lateness, receipts, rules, standing
from courses.models import FrozenCopy
from courses.views.overview import course_page
from schedulers.errors import SchedulerError

DOWNLOAD_HEADERS = {"Content-Security-Policy": "sandbox; default-src 'none'", "Cache-Control": "private, no-store"}


@require_POST
def hand_in(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    # What is sent again keeps its first time. An upload must be the same, and a folder's files have times of their own.
    clicked_at, key = arrival.first_of(request) or arrival.of(request), once.key(request)
    task_rules, member = handing_in.rules_for(rights.seat(request.user, course_id), assignment_id)
    with show_validation_errors(request):
        if "upload" in request.POST:
            packed = copies.from_uploads(request.FILES.getlist("files"), task_rules)
            submission = handing_in.hand_in_upload(task_rules, member, packed, clicked_at=clicked_at, key=key)
        else:
            submission = handing_in.hand_in_folder(task_rules, member, clicked_at=clicked_at, key=key)
        if not submission.failed_at:
            return arrival.forget(request, redirect(submission))
        messages.error(request, submission.fault)
    return arrival.forget(request, redirect("courses:assignment", course_id, assignment_id))


@require_GET
def preview(request: Request, course_id: int, assignment_id: int) -> HttpResponse:
    """List what would go. The button does not wait for this, so it works while the cluster does not."""
    task_rules, member = handing_in.rules_for(rights.seat(request.user, course_id), assignment_id)
    context: dict[str, Any] = {"task": task_rules.assignment}
    try:
        context["listing"] = folders.preview(member, task_rules)
    except SchedulerError as error:
        context["problem"] = str(error)
    return render(request, "courses/handin/preview.html", context)


@require_http_methods(["GET", "POST"])
def receipt(request: Request, course_id: int, submission_id: UUID) -> HttpResponse:
    seat = rights.seat(request.user, course_id)
    submission = get_object_or_404(handing_in.visible_submissions(seat), pk=submission_id)
    if request.method == "POST":
        if not (seat.is_staff and seat.leads):
            raise PermissionDenied
        receipts.excuse(submission, request.user, is_excused="excuse" in request.POST)
        return redirect(submission)
    if submission.frozen_at and submission.sender == seat.member:
        once.allow_again(request.path)  # They may mend a file, go Back and click again. The same files go only once.
    task, assessed = submission.assignment, lateness.assess([submission])
    # A teammate's grace days and penalty are their own affair.
    shown = {author: late for (_row, author), late in assessed.items() if seat.is_staff or author == seat.member}
    task_rules = rules.rules_of(task)
    is_author = task_rules and seat.member in submission.authors.all()
    now = standing.of(task_rules, seat.member) if task_rules and seat.member and is_author else None
    others = handing_in.visible_submissions(seat).filter(assignment=task, failed_at=None).exclude(pk=submission.pk)
    context = {
        "task": task,
        "submission": submission,
        "lateness": shown,
        "others": others.filter(authors__in=list(shown)).distinct().defer("files", "left_out"),
        "is_expired": submission.frozen_at and not FrozenCopy.objects.filter(submission=submission).exists(),
        "offers_upload": now and not now.refusal(timezone.now(), is_upload=True),
        "can_replace": now and submission.sender == seat.member and not now.costs_more(timezone.now(), submission),
    }
    template = "courses/handin/receipt_state.html" if request.htmx else "courses/handin/receipt.html"
    return course_page(request, seat, template, **context)


@require_GET
def download(request: Request, course_id: int, submission_id: UUID) -> HttpResponse:
    """Send the frozen zip, or the one file that `path` names. A text file is shown as plain text."""
    submissions = handing_in.visible_submissions(rights.seat(request.user, course_id))
    submission = get_object_or_404(submissions, pk=submission_id)
    if (content := copies.archive_of(submission)) is None:
        raise Http404
    name, is_text = f"{submission.assignment.slug}-{submission.pk.hex[:8]}.zip", False
    if "path" in request.GET:
        if (
            file := next((file for file in copies.files_in(content) if file.path == request.GET["path"]), None)
        ) is None:
            raise Http404
        name, content = posixpath.basename(file.path), file.content
        is_text = b"\0" not in content and not content.startswith(b"%PDF")
    headers = DOWNLOAD_HEADERS | {"Content-Disposition": content_disposition_header(not is_text, name) or ""}
    kind = "text/plain; charset=utf-8" if is_text else "application/octet-stream"
    return HttpResponse(content, content_type=kind, headers=headers)
