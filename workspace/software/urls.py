from django.urls import path

from workspace.software import views

app_name = "software"
urlpatterns = [
    path("", views.index, name="index"),
    path("environment/", views.environment, name="environment"),
    path("environment/change/", views.change, name="change"),
    path("container/", views.container, name="container"),
    path("suggestions/", views.suggestions, name="suggestions"),
]
