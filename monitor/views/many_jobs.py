"""On this page an admin acts on many jobs at once. It is not live, so the list holds still while it is ticked."""

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils.translation import gettext as _
from django.views.decorators.http import require_http_methods

from accounts.web import MAX_PICKED, Request, for_admins, needs_cluster, picked_ids, submitted
from core import once
from monitor import many_jobs, queue
from monitor.forms import ActionForm
from monitor.views.common import asked, show, viewer_of
from schedulers.types import Action

ACTIONS = (Action.HOLD, Action.RELEASE, Action.EXTEND, Action.CANCEL)


@require_http_methods(["GET", "POST"])
@for_admins
@needs_cluster
def act(request: Request) -> HttpResponse:
    viewer, wanted, picked = viewer_of(request), asked(request), picked_ids(request.POST)
    actions = [action for action in ACTIONS if action in viewer.cluster.supports.actions]
    form = ActionForm(submitted(request), actions)
    if form.is_valid() and not picked:
        form.add_error(None, _("Tick at least one job."))
    if form.is_valid():
        given = form.cleaned_data
        outcomes, untried = many_jobs.apply(
            request.user, viewer.cluster, picked, given["action"], given["reason"], given["time"]
        )
        once.note_act(request)
        back = f"{reverse('monitor:queue')}?cluster={viewer.cluster.name}"
        context = {"heading": _("Act on many jobs"), "outcomes": outcomes, "untried": untried, "back": back}
        return render(request, "monitor/outcomes.html", context | {"form": form})
    entries = queue.unfolded(viewer, wanted)
    return show(
        request,
        "monitor/many_jobs.html",
        viewer,
        rows=[queue.Row(viewer, entry) for entry in entries[:MAX_PICKED]],
        count=entries.count(),
        picked=picked,
        form=form,
        actions=actions,
        asked=wanted,
        partitions=viewer.catalog.partitions,
    )
