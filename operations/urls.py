from django.urls import path

from operations.views import personal, watching

app_name = "operations"
urlpatterns = [
    path("readyz", watching.ready, name="ready"),
    path("metrics", watching.scrape, name="metrics"),
    path("health/", watching.overview, name="health"),
    path("profile/data/", personal.own, name="own_data"),
    path("people/<int:user_id>/data/", personal.anyones, name="data"),
]
