"""A sweep's page says of each run only what is true of that run."""

import re
from importlib import import_module

import pytest
from django.apps import apps

from jobs.models import Job
from tests.support import eventually


@pytest.fixture
def browser(app, lab):
    app.use(lab.site())
    app.tick()
    return app.browser("alice")


def examined(app, job, state):
    app.until(job, state)
    return eventually(lambda: app.tick() or Job.objects.filter(pk=job.pk, examine_at=None).first())


def test_a_waiting_run_is_queued(app, browser):
    job = app.request("#SBATCH --array=0-1 --hold\ntrue")
    eventually(lambda: app.tick() or Job.objects.get().task_counts)
    assert "1: Queued" in browser.get(job.get_absolute_url()).text


def test_the_exit_code_is_that_of_the_run_that_is_shown(app, browser):
    body = "#SBATCH --array=0-1\n[ $SLURM_ARRAY_TASK_ID = 0 ] && exit 3\npython3 -c 'import nope'"
    url = examined(app, app.request(body), "failed").get_absolute_url()
    shown = r'Exit code of run (\d)</dt><dd id="exit-code">(\d)'
    assert "From the output of run 1" in browser.get(url).text
    assert re.findall(shown, browser.get(url).text) == [("1", "1")]
    assert re.findall(shown, browser.get(f"{url}?task=0").text) == [("0", "3")]


def test_a_sweep_that_the_first_release_examined_is_not_called_free_of_errors(app, browser):
    url = examined(app, app.request("#SBATCH --array=0-1\ntrue"), "completed").get_absolute_url()
    assert "It ended with no error" in browser.get(url).text
    import_module("jobs.migrations.0003_stored_times").fill(apps, None)
    assert "It ended with exit code 0. The output of only one of its runs was checked" in browser.get(url).text
