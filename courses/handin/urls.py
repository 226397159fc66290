from django.urls import path

from courses.handin.views import staff, submissions, teams

patterns = [
    path("assignments/<int:assignment_id>/rules/", staff.edit_rules, name="hand_in_rules"),
    path("assignments/<int:assignment_id>/hand-in/", submissions.hand_in, name="hand_in"),
    path("assignments/<int:assignment_id>/hand-in/files/", submissions.preview, name="hand_in_preview"),
    path("assignments/<int:assignment_id>/hand-ins/", staff.hand_ins, name="hand_ins"),
    path("assignments/<int:assignment_id>/hand-ins/all.zip", staff.download_all, name="hand_ins_zip"),
    path("submissions/<uuid:submission_id>/", submissions.receipt, name="submission"),
    path("submissions/<uuid:submission_id>/files/", submissions.download, name="submission_files"),
    path("teams/", teams.index, name="teams"),
]
