from django.urls import URLPattern, URLResolver, include, path

from courses.grading import urls as grading
from courses.handin import urls as hand_in
from courses.lti import urls as lti
from courses.views import overview, people, reports, space, teaching

_course_patterns: list[URLPattern | URLResolver] = [
    path("", overview.home, name="home"),
    path("terms/", overview.terms, name="terms"),
    path("withdraw/", overview.withdraw, name="withdraw"),
    path("settings/", overview.course_settings, name="settings"),
    path("top-up/", overview.top_up, name="top_up"),
    path("people/", people.people, name="people"),
    path("roster/", people.roster, name="roster"),
    *lti.course_patterns,
    path("assignments/new/", teaching.edit_assignment, name="new_assignment"),
    path("assignments/<int:assignment_id>/", teaching.assignment, name="assignment"),
    path("assignments/<int:assignment_id>/edit/", teaching.edit_assignment, name="edit_assignment"),
    path("assignments/<int:assignment_id>/corrections/", teaching.assignment_corrections, name="corrections"),
    path("", include("courses.marks.urls")),
    path("questions/", include("courses.help.urls")),
    *grading.course_patterns,
    *hand_in.patterns,
    path("labs/", teaching.labs, name="labs"),
    path("space/", space.space, name="space"),
    path("sessions/", include("courses.views.live_sessions")),
    path("report/", reports.report, name="report"),
    path("jobs/", reports.jobs, name="jobs"),
    path("jobs/<uuid:job_id>/", reports.job, name="job"),
    path("runs/<int:run_id>/", reports.run, name="run"),
]
app_name = "courses"
urlpatterns = [
    path("", overview.index, name="index"),
    path("ask/<slug:kind>/", overview.ask, name="ask"),
    path("accept/<int:member_id>/", people.accept, name="accept"),
    path("join/<slug:secret>/", people.join, name="join"),
    path("report/", reports.overall, name="overall"),
    path("<int:course_id>/", include(_course_patterns)),
]
