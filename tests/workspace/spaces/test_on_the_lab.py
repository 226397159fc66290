"""Spaces under real Unix permissions, tried as their people."""

import itertools
import json
import os
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from django.test import Client

from accounts import administering, tokens
from accounts.helper import space_folders
from accounts.provisioning import helper_client
from clusters import connections
from clusters.site import Site
from courses import approval, members, publishing
from courses.models import Assignment, Course, Member
from jobs import presets
from jobs.models import Job
from operations.findings import find
from operations.probes import spaces as probe
from schedulers.errors import Refused
from tests.support import eventually, need
from tests.support.courses import enrol
from tests.support.people import surname
from tests.support.spaces import course_with_space, keep, publish, tended
from workspace.spaces.models import Space

MARK = "a" * 32


@pytest.fixture
def course(app, lab):
    app.use(lab.site())
    return course_with_space(app)


def shell_of(app, who):
    """Run commands over the portal's pooled connection, which was opened before any later change."""
    login = who if isinstance(who, str) else getattr(who, "user", who).cluster_username

    def run(command):
        result = connections.shell(app.cluster).run(f"set -e\n{command}", as_user=login)
        return (result.text.strip() or "done") if result.status == 0 else ""

    return run


@contextmanager
def hook(lab, name, text):
    lab.run(f"install -D -m 755 /dev/stdin /etc/gpu-portal/{name}", stdin=f"#!/bin/sh\n{text}\n")
    try:
        yield
    finally:
        lab.run(f"rm /etc/gpu-portal/{name}")


def finished(app, client, job_id):
    job = app.until(Job.objects.get(pk=job_id), "completed", "failed", seconds=240)
    output = client.get(f"/jobs/{job.pk}/log/stdout/").text
    assert job.state == "completed", output
    return output


def until_offered(app, member):
    eventually(lambda: keep(app) or not members.is_setting_up(Member.objects.get(pk=member.pk)))


def test_permissions_follow_membership(app, lab, course):
    helper, first, second = enrol(app, course, "assistant"), enrol(app, course), enrol(app, course)
    lead, assistant, ada, ben, stranger, grader = (
        shell_of(app, who) for who in (course.lead, helper, first, second, "bob", "carol")
    )
    space, materials, shared = course.space, course.space.materials, course.space.shared
    assert not ada(f"ls {materials}")
    team = course.teams.create(name="Red team")
    team.members.add(first)
    Course.objects.update(grader_login="carol")
    keep(app)
    ours = Space.objects.get(parent=space).shared

    assert lead(f"umask 077; cd {materials}; mkdir data/new; echo 1 >data/new/made")
    assert ada(f"cat {materials}/data/new/made") == "1"
    assert lead(f"""umask 077; mkdir -p closed/deep; echo 2 >closed/deep/moved; echo 3 >copied; echo 4 >linked
        mkdir -m 777 open; install -m 666 copied open/loose; ln -s ~/secret {materials}/link; echo 5 >secret
        mv closed open {materials}; cp copied {materials}; ln linked {materials}""")
    assert assistant(f"cd {materials}; echo 6 >>data/new/made; mkdir theirs; echo 7 >theirs/file")
    assert ada(f"umask 077; mkdir {shared}/ada; echo 8 >{shared}/ada/notes; chmod -R go= {shared}/ada; touch {ours}/a")
    assert ada(f"echo 9 >{shared}/kept; ln {shared}/kept kept")
    # Root must not open up a stranger's private file, however it came to lie there.
    lab.run(f"install -m 600 -o bob /etc/hostname {shared}/bobs; install -m 600 /etc/hostname {shared}/roots")
    assert tended(app, space).tend_fault == ""
    assert ada(f"cd {materials}; cat closed/deep/moved copied linked theirs/file").split() == ["2", "3", "4", "7"]
    assert ada(f"find {materials} -writable | wc -l") == "0"
    assert ben(f"echo 10 >>{shared}/ada/notes")
    assert assistant(f"echo 11 >>{materials}/closed/deep/moved; ls {ours}") == "a"
    assert lead("stat -c %a secret") == "600"
    assert grader(f"srun -p cpu cat {materials}/copied") == "3"
    refused = [
        (ben, f"cat {shared}/bobs"),
        (ben, f"cat {shared}/roots"),
        (ben, f"ls {ours}"),
        (ada, f"chmod 700 {shared}"),
        (ada, f"mv {shared} {shared}.old"),
        (lead, f"mv {materials} {materials}.old"),
        (stranger, f"cat {materials}/copied"),
        (grader, f"ls {shared}"),
        (grader, f"ls {ours}"),
        (grader, f"touch {materials}/new"),
    ]
    assert [command for who, command in refused if who(command)] == []

    waiting = f"cd {shared}/ada; until [ -e ~/go ]; do sleep 0.1; done; chmod 777 .; cat notes >~/seen; touch ~/over"
    assert ada(f"setsid sh -c '{waiting}' &>/dev/null &")
    members.drop(course, course.lead, course.members.filter(pk=first.pk))
    members.add(course, course.lead, helper.email, "student")
    keep(app)
    assert ada("touch go; until [ -e over ]; do sleep 0.1; done; wc -c <seen") == "0"
    refused = [
        (ada, f"cat {materials}/copied"),
        (ada, f"cat {shared}/ada/notes"),
        (ada, f"ls {ours}"),
        (ada, "cat kept"),
        (assistant, f"chmod 777 {materials}/theirs"),
        (assistant, f"ls {ours}"),
    ]
    assert [command for who, command in refused if who(command)] == []
    assert assistant(f"find {materials} -writable | wc -l") == "0"
    assert ben(f"cat {shared}/ada/notes").split() == ["8", "10"]

    assert ben(f"ln {shared}/ada/notes notes")  # It is root's by now. A name outside the space must not keep it open.
    tended(app, space)
    assert not ben("echo 12 >>notes")

    chief = app.user("chief", admin=True)
    administering.suspend(second.user, "Why", by=chief)
    keep(app)
    assert lab.run(f"setpriv --reuid {second.user.cluster_username} test -r {shared}; echo $?") == "1"
    approval.set_closed(course, chief, True)
    keep(app)
    assert lab.run(f"setpriv --reuid {course.lead.cluster_username} test -r {materials}; echo $?") == "1"
    approval.set_closed(course, chief, False)
    keep(app)
    assert lead(f"cat {materials}/copied {ours}/a") == "3"

    with hook(lab, "space-quota", f'[ "$1" != {space.path} ] || echo 1048576 10485760'):
        tended(app, space)
    assert "1.0\xa0MB of 10.0\xa0MB" in app.browser(course.lead).get(f"/courses/{course.pk}/space/").text
    with hook(lab, "space-quota", "echo plenty"):
        space = tended(app, space)
    assert (space.quota_bytes, "printed 'plenty'" in space.tend_fault) == (None, True)
    assert space.used_bytes == pytest.approx(int(lab.run(f"du -csB1 {materials} {shared}").split()[-2]), abs=16384)


def test_a_class_of_a_thousand_fits_and_a_dropped_students_old_groups_count_for_nothing(app, lab):
    app.use(lab.site())
    name, uids = f"big-{surname()}", {f"many{number}": 40_000 + number for number in range(1000)}
    records = [lab.root / f"var/lib/gpu-portal-helper/{login}.json" for login in uids]
    helper_client.call(app.cluster, "list-users")
    for record, (login, uid) in zip(records, uids.items(), strict=True):
        record.write_text(json.dumps({"name": login, "owner": MARK, "made": True, "uid": uid}))
    lab.run("cat >>/etc/passwd", stdin="".join(f"{login}:x:{uid}:100::/:/bin/sh\n" for login, uid in uids.items()))

    def admit(logins):
        space = {"name": name, "owner": MARK, "staff": {}, "members": dict.fromkeys(logins, MARK), "readers": []}
        answer = helper_client.call(app.cluster, "set-spaces", root="/srv/spaces", spaces=[space])
        assert answer == {name: {"left_out": [], "unknown": [], "fault": ""}}

    def count_inside(gids):
        """Count those who get in. With `gids`, each has those groups, as a process from before a change would."""
        program = f"""import grp, os
groups, inside = [group for group in grp.getgrall() if group.gr_name.startswith("space-")], 0
for number in range(1000):
    os.setgroups({gids} or [group.gr_gid for group in groups if f"many{{number}}" in group.gr_mem])
    os.setegid(100), os.seteuid(40_000 + number)
    inside += os.access("/srv/spaces/{name}/shared", os.W_OK, effective_ids=True)
    os.seteuid(0)
print(inside)"""
        return int(lab.run("python3", stdin=program))

    try:
        admit(uids)
        assert count_inside([]) == 1000
        held = [int(gid) for gid in lab.run("id -G many999").split()]
        for remaining in (990, 600, 0):
            admit(list(uids)[:remaining])
            assert count_inside([]) == remaining
            everyones = [*held, *map(int, lab.run("id -G many0").split())] if remaining == 990 else held
            assert count_inside(everyones) <= remaining
    finally:
        lab.run("sed -i '/^many[0-9]/d' /etc/passwd")
        for record in records:
            record.unlink()


def test_the_helper_keeps_to_a_root_that_was_set_up_and_to_its_own_folders(app, lab):
    app.use(lab.site())
    name = f"old-{surname()}"

    def error(name, root="/srv/spaces", owner=MARK):
        space = {"name": name, "owner": owner, "staff": {}, "members": {}, "readers": []}
        try:
            return helper_client.call(app.cluster, "set-spaces", root=root, spaces=[space])[name].get("error", "")
        except Refused as refusal:
            return str(refusal)

    lab.run(f"mkdir /srv/spaces/{name}")
    assert "did not make it" in error(name)
    assert "not a valid name" in error("../escaped")
    assert "not set up" in error(name, root="/srv")
    assert error(f"{name}-2") == ""
    assert "another course" in error(f"{name}-2", owner="b" * 32)
    with pytest.raises(Refused, match="through sudo"):
        helper_client.call(app.cluster, "serve-spaces", action="check", root="/srv/spaces")
    assert find("", lambda: probe.check(app.cluster)).level == "ok"
    app.use(lab.site(provisioning={"spaces_root": "/srv/absent"}))
    assert "install -d -o root -m 755 /srv/absent " in find("", lambda: probe.check(app.cluster)).fix


def test_a_walk_that_runs_out_of_time_goes_on_where_it_stopped(tmp_path, monkeypatch):
    need("root, to own a space's folders", os.geteuid() == 0)
    (tmp_path / space_folders.RECORDS).mkdir(mode=0o700)
    tmp_path.chmod(0o755)
    space = {"name": "cs", "owner": MARK, "staff": [5000], "members": [], "readers": []}
    request = {"root": str(tmp_path), "spaces": [space]}
    space_folders.serve(request | {"action": "set"})
    files = [tmp_path / "cs" / name for name in ("materials/data/a", "materials/data.csv", "shared/b/c", "shared/d")]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text("1")
        file.chmod(0o600)
        os.chown(file, 5000, 5000)
    monkeypatch.setattr(space_folders, "time", SimpleNamespace(monotonic=itertools.count(step=3).__next__))
    sizes = []
    while not any(sizes) and len(sizes) < 20:
        sizes.append(space_folders.serve(request | {"action": "tend"})["spaces"]["cs"]["bytes"])
    assert len(sizes) > 2
    assert sizes[-1] == sum(path.lstat().st_blocks * 512 for path in tmp_path.glob("cs/*/**/*"))
    assert [file.stat().st_mode & 0o7 for file in files] == [4, 4, 6, 6]


def test_a_leavers_folder_does_not_hand_out_roots_group(tmp_path):
    need("root, to own a space's folders", os.geteuid() == 0)
    (tmp_path / space_folders.RECORDS).mkdir(mode=0o700)
    tmp_path.chmod(0o755)

    def serve(action, *members):
        space = {"name": "cs", "owner": MARK, "staff": [5000], "members": list(members), "readers": []}
        space_folders.serve({"action": action, "root": str(tmp_path), "spaces": [space]})

    serve("set", 5001)
    (folder := tmp_path / "cs/shared/theirs").mkdir()
    os.chown(folder, 5001, 5001)
    folder.chmod(0o3777)
    serve("set")
    serve("tend")
    assert (folder.stat().st_gid, folder.stat().st_mode & 0o7777) == (0, 0o777)


def test_where_root_is_refused_the_doctor_names_the_hook_that_works(app, campus_lab):
    lab = campus_lab
    cluster = dict(lab.site().clusters[0]) | {"provisioning": {"accounts": "link", "spaces_root": "/home/spaces"}}
    app.use(Site.model_validate({"clusters": [cluster]}))
    lab.run("chattr -i /lab/homes; install -d /lab/homes/spaces/.gpu-portal-spaces; chattr +i /lab/homes")
    try:
        finding = find("", lambda: probe.check(app.cluster))
        assert (finding.level, "refuses root" in finding.text) == ("FAIL", True)
        line = finding.fix.splitlines()[-1].replace("ssh FILE_SERVER", "env")
        with hook(lab, "spaces", line.replace("EXPORTED_FOLDER", "/lab/homes/spaces")):
            assert find("", lambda: probe.check(app.cluster)).level == "ok"
            helper_client.call(app.cluster, "link-user", name="u100", owner=MARK, uid=None)
            space = {"name": "cs", "owner": MARK, "staff": {}, "members": {"u100": MARK}, "readers": []}
            answer = helper_client.call(app.cluster, "set-spaces", root="/home/spaces", spaces=[space])
            assert answer["cs"] == {"left_out": [], "unknown": [], "fault": ""}
        # The lab's bindfs does not judge ACLs as NFS does, so they are tried on the file server's side.
        tries = "for part in shared materials; do touch /lab/homes/spaces/cs/$part/a 2>/dev/null; echo $?; done"
        assert (lab.run(tries, "u100").split(), lab.run(tries, "u101").split()) == (["0", "1"], ["1", "1"])
    finally:
        lab.run("chattr -i /lab/homes; rm -r /lab/homes/spaces; chattr +i /lab/homes")
        lab.run("rm -f /var/lib/gpu-portal-helper/u100.json")


def test_publishing_checks_what_a_student_can_read_with_none_enrolled(app, lab_software, course):
    lead, materials, home = shell_of(app, course.lead), course.space.materials, f"/home/{course.lead.cluster_username}"
    assert lead(f"""chmod 700 ~; python3 -m venv --without-pip venvs/mine; mkdir -p bin 'my data' modules/own
        touch data.csv image.sif; cp /usr/bin/python3 bin/; echo '#%Module' >modules/own/1
        echo 'module use ~/modules' >>.profile
        mkdir -p .conda/envs/ml/conda-meta; touch .conda/envs/ml/conda-meta/history
        cd {materials}; ~/bin/python3 -m venv --without-pip linked; cp -a ~/venvs/mine moved
        python3 -m venv --without-pip good; cp -a good editable; echo ~/bin >$(echo editable/lib/*/site-packages)/a.pth
        ln -s ~/data.csv data/linked.csv; touch plain.csv""")
    for preset in presets.shipped().values():
        publishing.check(Assignment(course=course), course.lead, {"is_published": True, "starters": []}, preset.typed)
    venv = {"environment_kind": "venv"}
    for typed, words in [
        (venv | {"environment": f"{home}/venvs/mine"}, f"because {home} is closed to them. Make it on the course's"),
        (venv | {"environment": "~/venvs/mine"}, f"~/venvs/mine is {home}/venvs/mine for you"),
        (venv | {"environment": f"{materials}/linked"}, f"needs {home}/bin/python3"),
        (venv | {"environment": f"{materials}/moved"}, f"needs {home}/venvs/mine"),
        (venv | {"environment": f"{materials}/editable"}, f"needs {home}/bin"),
        (venv | {"environment": f"{materials}/absent"}, "does not exist"),
        (
            {"environment": "ml", "modules": "own/1"},
            "provide the module own/1. Choose one of the cluster's modules. A stu",
        ),
        ({"container": f"{home}/image.sif"}, "image.sif, because"),
        ({"command": f"{materials}/linked/bin/python a.py"}, f"needs {home}/bin/python3"),
        ({"command": f"python a.py --data {materials}/data"}, f"needs {home}/data.csv"),
        ({"command": f'apptainer exec -B "{home}/my data":/data a.sif ls'}, f"Put it in {materials}"),
        ({"stdout": f"{home}/%j.out"}, f"cannot read {home},"),
    ]:
        assert words in publish(app, course, **typed), typed
    assert publish(app, course, is_published=False, container=f"{home}/image.sif") == ""
    api = Client(headers={"Authorization": f"Bearer {tokens.issue_token(course.lead)}"})
    url = f"/api/v1/courses/{course.pk}/assignments/{course.assignments.get().pk}"
    answer = api.patch(url, {"is_published": True}, "application/json")
    assert (answer.status_code, "is closed to them" in answer.json()["detail"]) == (422, True)
    assert lead(f"install -m 600 data.csv {materials}/late.csv")
    command = f"ls {materials}/{{plain,late}}.csv /scratch/a /usr/bin; cat {materials}/late.csv >/dev/null"
    assert "opening it now" in publish(app, course, command=f"cat {materials}/late.csv")
    app.work()
    assert lead(f"rm -r {materials}/{{linked,moved,editable,data/linked.csv}}")
    assert publish(app, course, **venv, environment=f"{materials}/good", modules="cuda/12.0.0", command=command) == ""
    task = course.assignments.get(template__is_published=True)
    url = f"/api/v1/courses/{course.pk}/assignments/{task.pk}"
    sound = (
        f"Read {materials}/plain.csv, {materials}/good/bin/python and {materials}/pl*. Write {course.space.shared}/a."
    )
    assert api.patch(url, {"instructions": sound}, "application/json").status_code == 200
    for absent in ("data/test", "none/a", "plain.csv/a"):
        answer = api.patch(url, {"instructions": f"{sound} {materials}/{absent}"}, "application/json")
        assert f"The instructions: {materials}/{absent} does not exist" in answer.json()["detail"]


def test_what_staff_add_once_runs_for_a_student(app, lab, course, docker_archive):
    student, space = enrol(app, course), course.space
    until_offered(app, student)
    teacher, pupil = app.browser(course.lead), app.browser(student.user)
    hub = [f"{name}={value}" for name, value in os.environ.items() if name.startswith("HF_HUB_")]
    settings = " ".join([*hub, "SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt"])
    assert shell_of(app, course.lead)(f"chmod 700 ~; echo 'umask 077; export {settings}' >>.profile")
    api = Client(headers={"Authorization": f"Bearer {tokens.issue_token(course.lead)}"})
    model = {"model": "https://huggingface.co/sentence-transformers/all-MiniLM-L6-v2", "only": "config.json"}
    lab.run("chmod 644 /tmp/small.tar")
    image = api.post(
        f"/api/v1/spaces/{space.pk}/images", {"name": "os", "archive": "/tmp/small.tar"}, "application/json"
    )
    pages = [
        teacher.post(f"/courses/{course.pk}/space/", model),
        teacher.post(f"/software/environment/?space={space.pk}", {"name": "ml", "kind": "venv", "packages": "six"}),
    ]
    for job_id in (image.json()["id"], *(page.url.split("/")[2] for page in pages)):
        finished(app, teacher, job_id)
    keep(app)
    paths = {item.kind: item.path for item in Space.objects.get(pk=space.pk).items}
    assert (set(paths), space.builds.count()) == ({"venv", "image", "model"}, 0)
    assert (
        publish(app, course, environment_kind="venv", environment=paths["venv"], command=f"ls {paths['model']}") == ""
    )
    fields = pupil.get("/jobs/new/?gpu=none").context["form"].typed()
    for typed in (
        {"environment_kind": "venv", "environment": paths["venv"], "command": "python -c 'import six' && "},
        {"container": paths["image"], "command": ""},
    ):
        typed["command"] += f"cat {paths['model']}/config.json"
        assert "BertModel" in finished(app, pupil, pupil.post("/jobs/new/", fields | typed).url.split("/")[2])
