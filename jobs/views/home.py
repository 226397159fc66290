from django.http import HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_GET

from accounts import people
from accounts.web import Request
from jobs.choices import Choices
from jobs.models import Job


@require_GET
def home(request: Request) -> HttpResponse:
    """How are my jobs, and what is free?"""
    context = {
        "jobs": Job.objects.visible_to(request.user).for_lists()[:6],
        "clusters": [
            Choices(request.user, {"cluster": each.name}, any_kind=True) for each in people.clusters_for(request.user)
        ],
    }
    return render(request, "home.html", context)
