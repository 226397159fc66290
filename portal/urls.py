from django.contrib.auth.decorators import login_not_required
from django.urls import URLPattern, include, path

from jobs.views.home import home
from portal import views
from portal.api import api

_api_urls = api.urls
for _pattern in _api_urls[0]:
    assert isinstance(_pattern, URLPattern)
    _pattern.callback = login_not_required(_pattern.callback)  # The API checks a token in place of a session.

urlpatterns = [
    path("", home, name="home"),
    path("healthz", views.healthz, name="healthz"),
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
    path("api/v1/", _api_urls),
]

handler500 = "portal.outage.server_error"
