from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest
from django.contrib.sessions.models import Session
from django.db import connection
from django.utils import timezone

from accounts.models import Grant
from clusters.queries import written_once
from jobs.models import Job


def test_a_query_written_once_answers_as_one_written_each_time(app):
    def build(name, job_id, owner):
        return Job.objects.live().filter(owner=owner, name=name).exclude(pk=job_id)[:5]

    jobs = [app.request(f"#SBATCH -J {name}", user) for user in ("alice", "bob") for name in ("a", "a", "b")]
    Job.objects.filter(name="b").update(name="100 %s ' b")
    ask = written_once(build)
    asked = [(name, job.pk, job.owner_id) for job in jobs for name in ("a", "100 %s ' b", "")]
    found = [[(job.pk, job.created_at, job.mail_events) for job in ask(*each)] for each in asked]
    assert found == [list(build(*each).values_list("pk", "created_at", "mail_events")) for each in asked]
    assert set(map(len, found)) == {0, 1, 2}


def test_a_query_written_once_compares_times_and_dates_and_leaves_fields_out(app):
    job = app.request("true")
    since = written_once(lambda moment: Job.objects.filter(created_at__gte=moment).only("name"))
    assert since(job.created_at + timedelta(microseconds=1)) == []
    [found] = since(job.created_at.astimezone(ZoneInfo("Asia/Tokyo")))
    assert "script" in found.get_deferred_fields()
    assert (found.pk, found.name, found.script) == (job.pk, job.name, job.script)

    grant = job.owner.grants.create(cluster=job.cluster, title="Thesis", gpus=1, ends_on=date(2030, 6, 30))
    active = written_once(lambda day: Grant.objects.active(day).filter(title="Thesis"))
    assert (active(date(2030, 6, 30)), active(date(2030, 7, 1))) == ([grant], [])


def test_a_query_that_reads_more_than_its_table_is_refused(app):
    with pytest.raises(AssertionError, match="more than its table"):
        written_once(lambda name: Job.objects.filter(name=name).select_related("owner"))("a")


def test_an_argument_that_the_query_changes_is_refused(app):
    with pytest.raises(AssertionError, match="as it was given"):
        written_once(lambda word: Job.objects.filter(name__contains=word))("a")


def test_a_session_that_has_run_out_signs_nobody_in(alice):
    Session.objects.update(expire_date=timezone.now() - timedelta(seconds=1))
    assert alice.get("/jobs/").url.startswith("/accounts/login/")


def test_a_query_written_once_is_prepared_where_the_database_can_and_no_other_is(app):
    job, ask = app.request("true"), written_once(lambda name: Job.objects.filter(name=name, cluster__gt="!prepared"))
    for _turn in range(12):
        assert ask(job.name) == list(Job.objects.filter(name=job.name, cluster__lt="~plain")) == [job]
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("SELECT statement FROM pg_prepared_statements")
            prepared = " ".join(statement for (statement,) in cursor.fetchall())
        assert ('"cluster" >' in prepared, '"cluster" <' in prepared) == (True, False)
