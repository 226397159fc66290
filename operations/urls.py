from django.urls import path

from operations.views import adopting, monitoring, personal

app_name = "operations"
urlpatterns = [
    path("readyz", monitoring.ready, name="ready"),
    path("metrics", monitoring.scrape, name="metrics"),
    path("health/", monitoring.overview, name="health"),
    path("adopt/", adopting.index, name="adopt"),
    path("adopt/account/", adopting.account, name="hand_over"),
    path("profile/data/", personal.own, name="own_data"),
    path("people/<int:user_id>/data/", personal.anyones, name="data"),
]
