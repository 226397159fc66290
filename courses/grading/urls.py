from django.urls import path

from courses.grading import views

course_patterns = [
    path("assignments/<int:assignment_id>/grader/", views.grader, name="grader"),
    path("assignments/<int:assignment_id>/grader.zip", views.grader_zip, name="grader_zip"),
    path("results/<uuid:hand_in_id>/", views.result, name="result"),
]
