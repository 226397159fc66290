from django.urls import path

from courses.marks import leaderboard_views, views

urlpatterns = [
    path("gradebook/", views.gradebook, name="gradebook"),
    path("assignments/<int:assignment_id>/marks/", views.marks, name="marks"),
    path("assignments/<int:assignment_id>/marks/release/", views.release, name="release_marks"),
    path("assignments/<int:assignment_id>/marks/<int:student_id>/", views.mark, name="mark"),
    path("assignments/<int:assignment_id>/leaderboard/", leaderboard_views.leaderboard, name="leaderboard"),
]
