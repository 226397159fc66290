from django.urls import path

from operations.views import watching

app_name = "operations"
urlpatterns = [
    path("readyz", watching.ready, name="ready"),
    path("metrics", watching.scrape, name="metrics"),
    path("health/", watching.overview, name="health"),
]
