"""An option of a real sbatch plugin reaches sbatch as it was written."""

import shutil
import subprocess

import pytest

from jobs.models import Job
from tests.support import need

# The least of a SPANK plugin that adds an option, as Pyxis does. The structure is that of slurm/spank.h.
PLUGIN = """
const char plugin_name[] = "images", plugin_type[] = "spank";
const unsigned plugin_version = VERSION, spank_plugin_version = 1;
struct option { char *name, *argument, *usage; int has_argument, value; void *callback; };
int spank_option_register(void *, struct option *);
static int taken(int value, const char *path, int is_remote) { return path[0] == '/' ? 0 : -1; }
static struct option image = {"container-image", "PATH", "An image.", 1, 0, taken};
int slurm_spank_init(void *spank, int count, char **words) { return spank_option_register(spank, &image); }
"""
SCRIPT = "#!/bin/bash\n#SBATCH -p cpu -t 5\n#SBATCH --container-image /images/fit.sqsh\nenv | grep container_image\n"


@pytest.fixture
def plugin(lab):
    need("a C compiler", shutil.which("cc"))
    major, minor = map(int, lab.release.split("."))
    command = ["cc", "-shared", "-fPIC", f"-DVERSION={major << 16 | minor << 8}", "-xc", "-", "-o"]
    subprocess.run([*command, lab.root / "etc/slurm/images.so"], input=PLUGIN, text=True, check=True)
    entry = lab.root / "etc/slurm/plugstack.conf.d/images.conf"
    entry.write_text("optional /etc/slurm/images.so\n")
    yield entry
    entry.unlink(missing_ok=True)


def test_the_trial_does_not_run_a_job_without_its_option(app):
    refused = app.until(app.request("#SBATCH --container-image=a.sqsh"), "failed")
    assert "--container-image needs a real Slurm cluster" in refused.note


@pytest.mark.parametrize("transport", ["ssh", "rest"])
def test_sbatch_has_the_last_word(app, lab, plugin, transport):
    app.use(lab.site(transport))
    browser, api = app.browser("alice"), app.api("alice")
    app.tick()
    body = {"cluster": "lab", "script": SCRIPT}
    [problem] = api.post("/api/v1/checks", body, "application/json").json()["problems"]
    assert (problem["code"], problem["severity"], problem["line"]) == ("unknown-option", "note", 3)

    assert browser.post("/jobs/paste/", body).status_code == 302
    job = app.until(Job.objects.get(), "completed", "failed")
    assert (job.state, job.script) == ("completed", SCRIPT), job.note
    assert "container_image=/images/fit.sqsh" in browser.get(f"/jobs/{job.pk}/log/stdout/").text

    sent = api.post("/api/v1/jobs", body | {"script": SCRIPT.replace(" /images", " images")}, "application/json").json()
    assert "Invalid --container-image" in app.until(Job.objects.get(pk=sent["id"]), "failed").refusal["detail"]

    plugin.unlink()
    sent = api.post("/api/v1/jobs", body, "application/json").json()
    refused = app.until(Job.objects.get(pk=sent["id"]), "failed")
    assert "does not have that option" in refused.note
    assert "unrecognized option '--container-image'" in refused.refusal["detail"]
