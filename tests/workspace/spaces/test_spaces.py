"""Who belongs in a space, and what the pages and the API show of it, on the trial."""

from pathlib import Path

import pytest
from django.test import Client
from hypothesis import given
from hypothesis import strategies as st

from accounts import tokens
from accounts.models import Notice
from clusters.site import Cluster, PersonalCluster
from courses import members, publishing, spaces
from courses.models import Course
from jobs.checks import commands
from schedulers.errors import Unavailable
from schedulers.slurm import render, unrender
from tests.support.courses import enrol
from tests.support.people import day
from tests.support.spaces import course_with_space, keep, publish, tended
from workspace.spaces import folders
from workspace.spaces.forms import ModelForm
from workspace.spaces.models import Space


def inside(space):
    return set(space.accesses.values_list("user", "is_staff"))


def test_an_upload_is_offered_to_members_and_to_nobody_else(app):
    course = course_with_space(app)
    student, other, space = enrol(app, course), enrol(app, course), course.space
    members.drop(course, course.lead, course.members.filter(pk=other.pk))
    keep(app)
    for name in ("data/digits.csv", "environments/ml/pyvenv.cfg", "images/torch.sif"):
        query = f"path={space.materials}&name={name}&token={'0' * 32}&size=1&offset=0"
        assert app.browser(course.lead).post(f"/files/upload/?{query}", b"1", "text/plain").status_code == 200
    keep(app)
    pupil, stranger = app.browser(student.user), app.browser("bob")
    for url, name in [
        ("/jobs/new/", "data/digits.csv"),
        ("/sessions/new/jupyter/", "data/digits.csv"),
        ("/software/suggestions/", "environments/ml"),
        ("/software/suggestions/", "images/torch.sif"),
    ]:
        assert f"{space.materials}/{name}" in pupil.get(url).text
        assert space.materials not in stranger.get(url).text
    assert "Your shared spaces" in pupil.get("/files/").text
    assert "digits.csv" in pupil.get(f"/files/?path={space.materials}/data").text
    assert stranger.get(f"/files/?path={space.materials}/data").status_code == 400
    assert pupil.get(f"/software/environment/?space={space.pk}").status_code == 403
    assert pupil.post(f"/courses/{course.pk}/space/", {"model": "gpt2"}).status_code == 403
    assert stranger.get(f"/software/container/?space={space.pk}").status_code == 404

    def listed(user):
        return Client(headers={"Authorization": f"Bearer {tokens.issue_token(user)}"}).get("/api/v1/spaces").json()

    [shown] = listed(student.user)["items"]
    assert (shown["is_staff"], shown["shared"], shown["used_bytes"] > 0) == (False, space.shared, True)
    assert {item["name"]: item["kind"] for item in shown["contents"]} == {
        "digits.csv": "data",
        "ml": "venv",
        "torch.sif": "image",
    }
    assert [each["is_staff"] for each in listed(course.lead)["items"]] == [True]
    assert listed(app.user("bob"))["items"] == []
    assert other.user_id not in space.accesses.values_list("user", flat=True)


def test_a_deleted_team_and_an_ended_course_leave_the_files_to_the_staff(app, django_assert_max_num_queries):
    course = course_with_space(app)
    student, lead = enrol(app, course), (course.lead_id, True)
    for name in ("Red", "Red", "赤/.."):
        course.teams.create(name=name).members.add(student)
    keep(app)
    with django_assert_max_num_queries(20):
        spaces.keep(app.cluster)
    team = course.teams.first()
    assert inside(team.space) == {lead, (student.user_id, False)}
    assert len({Path(space.path).resolve() for space in Space.objects.filter(parent=course.space)}) == 3
    team.delete()
    keep(app)
    assert (inside(team.space), Path(team.space.shared).is_dir()) == ({lead}, True)
    assert app.browser(course.lead).get(f"/courses/{course.pk}/space/").text.count("Former team") == 1
    Course.objects.update(ends_on=day(-20))
    keep(app)
    assert inside(course.space) == {lead}
    assert "closed to you" in app.browser(student.user).get(f"/courses/{course.pk}/space/").text


def test_a_drop_that_the_cluster_has_not_taken_is_shown_reported_and_tried_again(app, monkeypatch):
    course = course_with_space(app)
    student = enrol(app, course)
    keep(app)
    members.drop(course, course.lead, course.members.filter(pk=student.pk))

    def fail(*_arguments):
        raise Unavailable("The disk is away.")

    with monkeypatch.context() as patch:
        patch.setattr(folders, "set_people", fail)
        for _try in range(4):
            keep(app)
            Space.objects.update(send_at="2020-01-01T00:00Z")
    assert "The disk is away." in app.browser(course.lead).get(f"/courses/{course.pk}/space/").text
    assert Notice.objects.filter(subject__startswith="Shared spaces").count() == 1
    keep(app)
    assert (inside(course.space), Space.objects.get().fault) == ({(course.lead_id, True)}, "")


def test_a_cluster_with_no_spaces_says_why():
    assert "helper" in folders.why_none(PersonalCluster(name="own", target="me@login"))
    ray = {"url": "https://ray.example.edu", "token_file": "token"}
    assert "no disk" in folders.why_none(Cluster(name="ray", transport="ray", ray=ray))


def test_publishing_refuses_what_lies_in_the_authors_home(app, tmp_path):
    course = course_with_space(app)
    (tmp_path / "trial/home" / course.lead.cluster_username / "data").mkdir(parents=True)
    assert "in a folder of their own" in publish(app, course, command='python a.py --data="$HOME"/data')
    assert "not among the starter files" in publish(app, course, environment_kind="venv", environment="venv")
    assert "for an instructor to publish" in publish(app, course, app.user("chief"), command="ls /data")
    assert publish(app, course, command="mkdir -p ~/data; ls ~/data ~/absent") == ""


def test_a_batch_assignment_is_published_with_the_true_kind_of_its_environment(app):
    course = course_with_space(app)
    (venv := Path(course.space.materials, "environments/ml")).mkdir(parents=True)
    (venv / "pyvenv.cfg").touch()
    assert publish(app, course, environment_kind="conda", environment=str(venv)) == ""
    template = course.assignments.get().template
    assert template.typed["environment_kind"] == ["venv"]
    template.typed, template.is_published = template.typed | {"environment_kind": ["conda"]}, False
    template.save()
    api = Client(headers={"Authorization": f"Bearer {tokens.issue_token(course.lead)}"})
    url = f"/api/v1/courses/{course.pk}/assignments/{template.assignment.pk}"
    assert api.patch(url, {"is_published": True}, "application/json").status_code == 200
    assert course.assignments.get().template.typed["environment_kind"] == ["venv"]
    tended(app, course.space)
    page = app.browser(app.user("chief")).get(f"/courses/{course.pk}/assignments/new/")  # An admin has no seat.
    assert f'<option value="{venv}" data-kind="venv"' in page.text


@pytest.mark.parametrize(
    ("script", "paths"),
    [
        ("python a.py --data=${HOME}/d  # not /this", ["~/d"]),
        ("D=/a/b; python -c \"open('/c/d.txt')\" </e", ["/a/b", "/c/d.txt", "/e"]),
        ("apptainer exec -B /a:/in,~/b:/b:ro /c.sif ls", ["/a", "~/b", "/c.sif"]),
        ('ls "/a/my data" /b/*.csv /c/$x/y ~tess/d', ["/a/my data", "/b", "/c", "~tess/d"]),
        ("ls /scratch/$USER/d", ["/scratch/\x01/d"]),
        ("curl https://example.edu/a >/dev/null; echo $((4 / 2)) a/b; cd ~; . ~/.bashrc", []),
        ("python a.py --out ~/o >~/log; mkdir -p ~/r/s; ls ~/r; cp ~/in ~/copy", ["~/in"]),
        ("python a.py ~/project/data.csv --output ~/project/out.csv", ["~/project/data.csv"]),
        ("python a.py ~/project/data.csv --output ~/project", ["~/project/data.csv"]),
    ],
)
def test_the_paths_of_a_command(script, paths):
    assert publishing._paths(script, commands.parse(script).commands) == paths


@given(st.lists(st.sampled_from([*"/~$ \"':,#\n*{}=>\\a.", "$HOME", "$USER", "-B ", "mkdir ", "cp "])).map("".join))
def test_any_command_gives_only_rooted_paths(script):
    assert all(path.startswith(("/", "~")) for path in publishing._paths(script, commands.parse(script).commands))


@pytest.mark.parametrize("name", ["a/b/c", "../x", "a b", "$(id)", "-x", "https://example.edu/a/b"])
def test_a_models_name_is_checked(name):
    assert "as on its page" in ModelForm({"model": name}).errors["model"][0]


def test_a_script_whose_container_sees_the_spaces_goes_back_into_the_form():
    recipe = render.Recipe("ls", container="/a b.sif", bind="/srv/spaces")
    assert unrender.read_body(render.body(recipe)) == recipe
