from django.urls import path

from courses.help import views

urlpatterns = [
    path("", views.index, name="questions"),
    path("ask/", views.ask, name="ask_question"),
    path("<int:question_id>/", views.thread, name="question"),
]
