from django.urls import include, path

from core import drafts
from jobs.views.home import home
from portal import views

urlpatterns = [
    path("", home, name="home"),
    path("healthz", views.healthz, name="healthz"),
    path("drafts/key/", drafts.key, name="draft_key"),
    path("", include("accounts.urls")),
    path("accounts/", include("allauth.urls")),
    path("jobs/", include("jobs.urls")),
    path("files/", include("files.urls")),
    path("software/", include("software.urls")),
    path("cluster/", include("monitor.urls")),
    path("benchmarks/", include("benchmarks.urls")),
    path("sessions/", include("interactive.urls")),
    path("courses/", include("courses.urls")),
    path("workloads/", include("workloads.urls")),
    path("", include("operations.urls")),
    path("", include("api.urls")),
]

handler500 = "portal.outage.server_error"
