from django.urls import include, path

from courses.handin import urls as hand_in
from courses.views import overview, people, reports, teaching

_course_patterns = [
    path("", overview.home, name="home"),
    path("terms/", overview.terms, name="terms"),
    path("withdraw/", overview.withdraw, name="withdraw"),
    path("settings/", overview.course_settings, name="settings"),
    path("top-up/", overview.top_up, name="top_up"),
    path("people/", people.people, name="people"),
    path("roster/", people.roster, name="roster"),
    path("assignments/new/", teaching.edit_assignment, name="new_assignment"),
    path("assignments/<int:assignment_id>/", teaching.assignment, name="assignment"),
    path("assignments/<int:assignment_id>/edit/", teaching.edit_assignment, name="edit_assignment"),
    *hand_in.patterns,
    path("labs/", teaching.labs, name="labs"),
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
