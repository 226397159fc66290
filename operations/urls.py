from django.urls import path

from operations.views import monitoring, personal

app_name = "operations"
urlpatterns = [
    path("readyz", monitoring.ready, name="ready"),
    path("metrics", monitoring.scrape, name="metrics"),
    path("health/", monitoring.overview, name="health"),
    path("profile/data/", personal.own, name="own_data"),
    path("people/<int:user_id>/data/", personal.anyones, name="data"),
]
