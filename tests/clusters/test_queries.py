from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone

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


def test_an_argument_that_the_query_changes_is_refused(app):
    with pytest.raises(AssertionError, match="as it was given"):
        written_once(lambda word: Job.objects.filter(name__contains=word))("a")


def test_a_session_that_has_run_out_signs_nobody_in(alice):
    Session.objects.update(expire_date=timezone.now() - timedelta(seconds=1))
    assert alice.get("/jobs/").url.startswith("/accounts/login/")
