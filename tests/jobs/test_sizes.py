"""The sizes that the forms offer first, and which of their folds start open."""

import json
from dataclasses import replace

import pytest
from django.utils import timezone
from lxml import html

from accounts.models import User
from clusters import snapshots
from clusters.models import ClusterState
from clusters.site import Gpu, loading
from courses import assignments
from courses.models import Assignment, Member
from jobs.forms import DEFAULTS
from jobs.models import Job
from schedulers.types import Catalog, Node, Partition, State
from tests.jobs.test_form import FORM, store_inventory
from tests.support import ROOT
from tests.support.courses import course_of, enrol, run_of
from tests.support.forms import Form

NODE = Node("n1", ["batch"], "idle", True, 48, 0, 400_000, 0, {"a100": 4}, {})


def sizes(response):
    """Return each size's title and the values that it fills in."""
    radios = html.fromstring(response.text).xpath("//input[@data-size]")
    return {radio.tail: json.loads(radio.get("data-size")) for radio in radios}


def picked(response):
    return [radio.tail for radio in html.fromstring(response.text).xpath("//input[@name='_size'][@checked]")]


def unfolded(response):
    return html.fromstring(response.text).xpath("//details[@class='fold'][@open]/summary/text()")


@pytest.mark.parametrize(
    ("node", "longest", "title", "wanted"),
    [
        (NODE, None, "Large GPU · 80 GB · 1 hour", ["8", "32 GB", "1h"]),
        (replace(NODE, cpus=16, memory_mib=64_000), 45, "Large GPU · 80 GB · 45 min", ["4", "15 GB", "45 min"]),
        (replace(NODE, cpus=1, memory_mib=3000), 60, "Large GPU · 80 GB · 1 hour", ["1", "3000 MB", "1h"]),
    ],
)
@pytest.mark.parametrize("path", ["/jobs/new/", "/sessions/new/terminal/"])
def test_a_new_form_opens_folded_on_a_size_that_fits_the_cluster(app, path, node, longest, title, wanted):
    if "sessions" in path and not longest:
        title, wanted = title.replace("1 hour", "2 hours"), [*wanted[:2], "2h"]
    app.use(loading.load(ROOT / "examples/site-c.toml"))
    store_inventory(app, [node], Catalog([Partition("batch", max_minutes=longest)]))
    page = app.browser("alice").get(path)
    form = page.context["form"]
    assert [form[name].value() for name in ("cpus", "memory", "time")] == wanted
    assert picked(page) == [title]
    assert unfolded(page) == []
    assert not form.errors


def test_sizes_follow_the_course_its_assignments_and_the_hours_left(app):
    course = course_of(app, job_hours=4)
    member = enrol(app, course)
    for title, is_published, time in (("Lab 1", True, "20 min"), ("Draft", False, "25 min"), ("Too long", True, "9h")):
        typed = {name: [value] for name, value in (DEFAULTS | {"command": "true", "time": time, "gpus": "2"}).items()}
        given = {"title": title, "instructions": "", "locked": [], "is_published": is_published, "starters": []}
        assignments.save(Assignment(course=course), given, typed)
    sam = app.browser(member.user)
    page = sam.get("/jobs/new/")
    assert list(sizes(page)) == [
        "Small GPU · 24 GB · 1 hour",
        "Small GPU · 24 GB · 4 hours",
        "2 × Small GPU · 24 GB · 20 min",
        "No GPU · 1 hour",
    ]
    assert "As in Lab 1" in page.text
    assert "It is charged to ML 101, Spring." in page.text
    for title, typed in sizes(page).items():
        update = sam.post("/jobs/preview/", FORM | typed)
        assert not update.context["form"].errors
        assert picked(update) == [title]

    Member.objects.filter(pk=member.pk).update(used_hours=9.8)  # A slice costs a quarter of an hour each hour.
    assert next(iter(sizes(sam.get("/jobs/new/")))) == "Small GPU · 24 GB · 45 min"
    Member.objects.filter(pk=member.pk).update(used_hours=10)
    page = sam.get("/jobs/new/")
    assert list(sizes(page)) == picked(page) == ["No GPU · 1 hour"]
    assert "The GPU hours here are used up" in page.text


def test_no_two_sizes_have_the_same_title(app):
    described = {"1g.24gb": Gpu(title="Slice"), "a": Gpu(title="A30", memory_gb=24), "b": Gpu(title="L4", memory_gb=24)}
    site = loading.load(ROOT / "examples/site-c.toml")
    described |= {"c": Gpu(title="A100", memory_gb=80), "d": Gpu(title="A100", memory_gb=80)}
    app.use(site.model_copy(update={"clusters": [site.clusters[0].model_copy(update={"gpus": described})]}))
    store_inventory(app, [replace(NODE, gpus=dict.fromkeys(described, 1))], Catalog([Partition("batch")]))
    assert {title: typed["gpu"] for title, typed in sizes(app.browser("alice").get("/jobs/new/")).items()} == {
        "Small GPU · 24 GB · 1 hour · part of a card": "1g.24gb",
        "Small GPU · 24 GB · 8 hours": "1g.24gb",
        "Small GPU · 24 GB · 1 hour · whole card · A30": "a",
        "Small GPU · 24 GB · 1 hour · whole card · L4": "b",
        "Large GPU · 80 GB · 1 hour · c": "c",
        "Large GPU · 80 GB · 1 hour · d": "d",
        "No GPU · 1 hour": "none",
    }


def test_the_form_says_when_ones_own_work_holds_the_gpus_that_one_may_have(app):
    course = course_of(app, gpus=2)
    member, other = enrol(app, course), enrol(app, course)
    sam = app.browser(member.user)

    def told(*runs, **typed):
        snapshots.store_queue(app.cluster, [replace(run, state=State.RUNNING, ended_at=None) for run in runs])
        page = sam.post("/jobs/preview/", FORM | {"gpu": "1g.24gb", "gpus": "1"} | typed)
        return html.fromstring(page.text).xpath("string(//*[@id='would-wait'])")

    own, theirs = run_of(member, 7, timezone.now(), 1), run_of(other, 8, timezone.now(), 1)
    elsewhere = run_of(member, 9, timezone.now(), 1, account="another")
    assert told(own, theirs, elsewhere) == ""
    assert told(own, theirs, elsewhere, gpus="2").startswith("Job “a” (#7) holds 1 of the 2 GPUs that you may use")
    assert told(replace(own, gpus={"1g.24gb": 2}), gpu="none") == ""


def test_a_course_is_named_by_its_title_on_the_form_and_the_jobs_page(app):
    course = course_of(app)
    user = enrol(app, course).user
    User.objects.filter(pk=user.pk).update(standing_access=True)
    sam = app.browser(user)
    options = html.fromstring(sam.get("/jobs/new/").text).xpath("//select[@name='account']/option")
    assert {option.get("value"): option.text for option in options} == {
        course.account: "ML 101, Spring",
        "": "My own access",
    }
    sam.post("/jobs/new/", FORM | {"account": course.account, "anyway": "1"})
    page = html.fromstring(sam.get(app.until(Job.objects.get(), "completed").get_absolute_url()).text)
    assert page.get_element_by_id("charged-to").text == "ML 101, Spring"


@pytest.mark.parametrize(
    ("typed", "folds"),
    [
        ({"time": "3h"}, ["Another size"]),
        ({"memory": "lots"}, ["Another size"]),
        ({"name": "a/b", "mail": "END"}, ["Name and folder", "Output and mail"]),
        ({"modules": "cuda", "nodes": "1"}, ["Software and secrets", "Where on the cluster it runs"]),
    ],
)
def test_a_fold_starts_open_if_it_holds_an_error_or_an_unusual_value(alice, typed, folds):
    assert unfolded(alice.post("/jobs/new/", FORM | typed | {"command": ""})) == folds


def test_open_a_notebook_leads_to_the_form_and_then_to_the_notebook_that_is_running(alice, settings):
    def address():
        return html.fromstring(alice.get("/").text).xpath("//a[contains(., 'Open a notebook')]/@href")[0]

    started = Form(alice, address(), "Start").send(anyway="1")
    assert started.url.endswith("/?open=1")
    assert address() == started.url
    alice.post(started.url.replace("?open=1", "stop/"))
    assert address() == "/sessions/new/jupyter/?open=1"


def test_each_page_that_starts_work_warns_of_an_outage(alice):
    paths = ["/", "/jobs/", "/jobs/new/", "/sessions/", "/sessions/new/jupyter/"]
    assert [path for path in paths if "data-outage" in alice.get(path).text] == []
    ClusterState.objects.update(error="The connection was refused.")
    assert [path for path in paths if "data-outage" in alice.get(path).text] == paths
