"""The lab with the settings of another site."""

import re
from contextlib import contextmanager

from tests.support import eventually

JOB_SUBMIT = """
function slurm_job_submit(job)
    slurm.log_user("A reservation for maintenance starts on Friday. See our communication on MaxWall.")
    if job.name == "no-code" then
        slurm.log_user("This site demands a project code.")
        return slurm.ERROR
    end
    if job.name == "waits" then job.extra = "rack=9" end
    return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""
CLI_FILTER = """
function slurm_cli_setup_defaults() return slurm.SUCCESS end
function slurm_cli_pre_submit(options)
    print("2026")
    slurm.log_info("A reservation starts on Friday, and logins may be timed out.")
    return options["job-name"] == "filtered" and slurm.ERROR or slurm.SUCCESS
end
function slurm_cli_post_submit() print("77") return slurm.SUCCESS end
"""


def shown(lab, name, program="scontrol"):
    return re.findall(rf"(?m)^{name} *= (.*)", lab.run(f"{program} show config"))[-1]


@contextmanager
def with_plugins(lab, expression):
    """With a job_submit and a cli_filter that print notices, and a further change to slurm.conf."""
    for name, text in (("job_submit", JOB_SUBMIT), ("cli_filter", CLI_FILTER)):
        (lab.root / f"etc/slurm/{name}.lua").write_text(text)
    with lab.configured(rf"s/^MailProg.*/&\nJobSubmitPlugins=lua\nCliFilterPlugins=lua/; {expression}"):
        eventually(lambda: shown(lab, "JobSubmitPlugins") == "lua")
        yield


@contextmanager
def slurmdbd_with(lab, **settings):
    path = lab.root / "etc/slurm/slurmdbd.conf"
    before, first = path.read_text(), next(iter(settings))

    def load(text):
        old = shown(lab, first, "sacctmgr")
        path.write_text(text)
        lab.run("kill -HUP $(pidof slurmdbd)")
        eventually(lambda: shown(lab, first, "sacctmgr") != old)

    load(before + "".join(f"{name}={value}\n" for name, value in settings.items()))
    try:
        yield
    finally:
        load(before)


def advised(finding):
    """Return the lines that the doctor says to write or run."""
    return re.findall(r"(?m)^    (.*)", finding.fix)
