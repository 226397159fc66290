from django.urls import path

from jobs.workloads.views import compose, job

app_name = "workloads"
urlpatterns = [
    path("new/", compose.new, name="new"),
    path("preview/", compose.preview, name="preview"),
    path("publish/", compose.publish, name="publish"),
    path("<uuid:job_id>/events/", job.events, name="events"),
    path("<uuid:job_id>/delete/", job.delete, name="delete"),
]
