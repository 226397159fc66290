from django.urls import path

from jobs.curves import views

app_name = "curves"
urlpatterns = [
    path("compare/", views.compare, name="compare"),
    path("<uuid:job_id>/curves/", views.curves, name="run"),
    path("<uuid:job_id>/stop-run/", views.stop, name="stop"),
]
