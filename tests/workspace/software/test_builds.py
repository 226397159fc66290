"""Environments and images, made by real jobs on the lab."""

import gzip

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from jobs.models import Job


@pytest.fixture
def bob(app, lab_software):
    app.use(lab_software.site())
    client = app.browser("bob")
    client.get("/")
    app.tick()
    return client


def ran(app, client, response, state="completed"):
    """The job that the response leads to, and its output."""
    assert response.status_code == 302, response.context["form"].errors
    job = app.until(Job.objects.get(pk=response.url.split("/")[2]), "completed", "failed", seconds=300)
    output = client.get(f"/jobs/{job.pk}/log/stdout/").text
    assert job.state == state, output
    return job, output


def listed(client):
    return {each.name: (each.kind, each.has_kernel) for each in client.get("/software/").context["has"].environments}


def test_a_venv_from_a_requirements_file_becomes_a_kernel(app, lab, bob):
    lab.run("rm -rf venvs .local/share/jupyter", "bob")
    fields = {"name": "course", "kind": "venv"}
    ran(app, bob, bob.post("/software/environment/", fields | {"packages": "./absent.whl"}), "failed")
    assert "course" not in listed(bob)
    upload = SimpleUploadedFile("requirements.txt", "six==1.16.0\r\n".encode("utf-16"))
    job, _output = ran(app, bob, bob.post("/software/environment/", fields | {"upload": upload}))
    assert (job.nodes, listed(bob)["course"]) == ("cpu-1", ("venv", False))
    assert lab.run("venvs/course/bin/python -c 'import six; print(six.__version__)'", "bob") == "1.16.0"
    assert "of this name already" in bob.post("/software/environment/", fields).text
    ran(app, bob, bob.post("/software/", {"kernel": "/home/bob/venvs/course"}))
    assert listed(bob)["course"] == ("venv", True)


def test_a_conda_environment_from_a_yaml_file_is_used_by_a_job(app, lab, bob):
    lab.run("rm -rf .conda/envs", "bob")
    wanted = "name: theirs\nchannels: [conda-forge]\ndependencies:\n  - tree\n"
    ran(app, bob, bob.post("/software/environment/", {"name": "tools", "kind": "venv", "packages": wanted}))
    assert listed(bob)["tools"] == ("conda", False)
    fields = bob.get("/jobs/new/?environment=tools").context["form"].typed() | {"command": "type tree"}
    assert "/home/bob/.conda/envs/tools/bin/tree" in ran(app, bob, bob.post("/jobs/new/", fields))[1]


def test_both_module_systems_are_listed_and_checked(lab, bob):
    assert {"cuda/12.0.0", "anaconda3/2023.07.1"} <= set(bob.get("/software/").context["has"].modules)
    profile = "unset MODULEPATH; . /usr/share/modules/init/bash; module use ~/modules"
    lab.run(f"mkdir -p modules/gcc; echo '#%Module' >modules/gcc/13.2; echo '{profile}' >.bash_profile", "bob")
    try:
        assert "gcc/13.2" in bob.post("/software/", {"again": "1"}).context["has"].modules
        checked = bob.post("/jobs/check/", {"script": "#!/bin/bash\nmodule load gcc/13.2 gcc/12\n"})
        assert [each.fix.label for each in checked.context["review"].problems] == ["Use gcc/13.2"]
    finally:
        lab.run("rm .bash_profile", "bob")


def test_an_image_is_extended_by_a_dockerfile_and_runs_with_the_projects_folders(app, lab, bob, docker_archive):
    (lab.root / "home/bob/my: image.tgz").write_bytes(gzip.compress(docker_archive.read_bytes(), 1))
    recipe = "FROM small:1\nENV GREETING='hello there'\nWORKDIR /made\nRUN echo \"it's built\" >note\n"
    ran(app, bob, bob.post("/software/container/", {"name": "mine", "archive": "my: image.tgz", "dockerfile": recipe}))
    assert "/home/bob/containers/mine.sif" in bob.get("/software/").context["has"].images
    lab.run("mkdir -p p/{data,results}; echo input >p/data/in", "bob")
    fields = bob.get("/jobs/new/?template=container").context["form"].typed() | {"container": "~/containers/mine.sif"}
    assert "in a container" in ran(app, bob, bob.post("/jobs/new/", fields))[1]
    fields |= {
        "folder": "~/p",
        "command": 'echo "$GREETING" $CUDA_VISIBLE_DEVICES $(cat /made/note /data/in) >/results/out',
    }
    ran(app, bob, bob.post("/jobs/new/", fields))
    assert lab.run("cat p/results/out", "bob") == "hello there 0 it's built input"
