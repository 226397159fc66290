"""Serves a job's live output. Each answer holds the new finished lines and an element that asks for what follows."""

import posixpath
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.http import Http404, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_GET

from accounts.web import Request
from jobs import log_watching, logs, terminal
from jobs.views.lookup import own_job
from schedulers.errors import Refused, SchedulerError
from schedulers.shell import sizes
from schedulers.shell.files import Chunk

RETRY_SECONDS = 10
WINDOW_BYTES = 64 * 1024
# A shared file system can show a job's last lines some time after the job has ended.
LINGER = timedelta(seconds=30)


@require_GET
def tail(request: Request, job_id: UUID, stream: str) -> HttpResponse:
    log = _log(request, job_id, stream)
    job, offset = log.job, _offset(request, "offset")
    style = terminal.Style.from_classes(request.GET.get("style", ""))
    context: dict[str, Any] = {"log": log, "offset": offset, "style": style.classes}
    lifetime = (job.ended_at + LINGER - timezone.now()).total_seconds() if job.ended_at else None
    context |= {"follow": lifetime is None or lifetime > 0, "lifetime": lifetime}
    try:
        chunk = log.read(offset, WINDOW_BYTES, follow=True)
    except SchedulerError as error:
        context |= {"problem": error, "follow": not isinstance(error, Refused), "lifetime": RETRY_SECONDS}
        return render(request, "jobs/log_tail.html", context)
    context |= {"source": log_watching.source_of(log), "size": chunk.size if chunk else sizes.MISSING}
    if chunk is None:
        return render(request, "jobs/log_tail.html", context | {"missing": True})
    if "offset" not in request.GET:
        context["is_shared"] = log.is_fixed and (log.is_appended or bool(log.other_writers()))
    if chunk.start != offset:
        floor = offset if chunk.start > offset else 0
        context["restarted"] = chunk.start < offset
        chunk, style = _from_whole_line(chunk), terminal.Style()
        context["gap"] = {"start": floor, "end": chunk.start, "bytes": chunk.start - floor}
    end, resume = terminal.settled_length(chunk.data)
    context["settled"], style = terminal.render(chunk.data[:end], style)
    context["unsettled"] = terminal.render(chunk.data[resume:], style)[0]
    context |= {"offset": chunk.start + resume, "style": style.classes, "empty": not chunk.size}
    return render(request, "jobs/log_tail.html", context)


@require_GET
def earlier(request: Request, job_id: UUID, stream: str) -> HttpResponse:
    log = _log(request, job_id, stream)
    start, end = _offset(request, "start"), _offset(request, "end")
    first = max(start, end - WINDOW_BYTES)
    context: dict[str, Any] = {"log": log}
    try:
        if chunk := log.read(first, end - first):
            chunk = _from_whole_line(chunk) if first > start else chunk
            context["settled"], end = terminal.render(chunk.data, terminal.Style())[0], chunk.start
    except SchedulerError as error:
        context["problem"] = error
    context["gap"] = {"start": start, "end": end, "bytes": end - start}
    return render(request, "jobs/log_earlier.html", context)


@require_GET
def download(request: Request, job_id: UUID, stream: str) -> HttpResponseBase:
    log = _log(request, job_id, stream)
    try:
        response = log.response()
    except SchedulerError as error:
        return render(request, "problem.html", {"problem": error}, status=403 if isinstance(error, Refused) else 503)
    if response is None:
        raise Http404
    name = "".join(filter(str.isprintable, posixpath.basename(log.path)))
    response["Content-Disposition"] = content_disposition_header(True, name) or ""
    return response


def _log(request: Request, job_id: UUID, stream: str) -> logs.Log:
    log = logs.logs_of(own_job(request, job_id), request.GET.get("task", "")).get(stream)
    if log is None:
        raise Http404
    return log


def _offset(request: Request, name: str) -> int:
    text = request.GET.get(name, "")
    return int(text) if text.isdecimal() and len(text) < 18 else 0


def _from_whole_line(chunk: Chunk) -> Chunk:
    skip = chunk.data.find(b"\n", 0, len(chunk.data) // 2) + 1 if chunk.start else 0
    return Chunk(chunk.data[skip:], chunk.start + skip, chunk.size)
