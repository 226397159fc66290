from django.urls import path

from monitor.benchmarks import views

app_name = "benchmarks"
urlpatterns = [path("", views.index, name="index"), path("<int:run_id>/", views.run, name="run")]
