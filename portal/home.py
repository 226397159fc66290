from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET

from accounts import people
from accounts.web import Request
from core.live import topics
from jobs.choices import Choices
from jobs.models import Job

PARTS = ("overview", "latest-jobs", "free")


@require_GET
def home(request: Request) -> HttpResponse:
    """Show how the user's jobs are, and what is free. A live update names the part that it wants."""
    user, part = request.user, request.htmx.trigger
    clusters = [] if part == "latest-jobs" else people.clusters_for(user)
    user.open_clusters = clusters or None
    context = {
        "jobs": Job.objects.visible_to(user).for_lists()[:6],
        "clusters": clusters,
        "offered": [Choices(user, {"cluster": cluster.name}, any_kind=True) for cluster in clusters],
        "news_topics": [topics.cluster(cluster.name) for cluster in clusters] + [topics.DESK] * user.is_reviewer,
        "gpu_topics": [topics.gpus(cluster.name) for cluster in clusters],
    }
    return render(request, f"home/{part}.html" if part in PARTS else "home.html", context)
