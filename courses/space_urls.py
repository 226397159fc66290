from django.urls import path

from courses.views import space

urlpatterns = [
    path("space/", space.space, name="space"),
]
