"""The lab with the settings of another site."""

import re
from contextlib import ExitStack, contextmanager

from tests.support import eventually, free_port
from tests.support.mixed_lab import restart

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
def accounting_with(lab, expression):
    """With slurm.conf changed by a sed expression. 22.05 takes in a change to accounting only when it starts."""
    with ExitStack() as stack:
        if lab.release == "22.05":
            stack.callback(restart, lab)
        stack.enter_context(lab.configured(expression))
        if lab.release == "22.05":
            restart(lab)
        yield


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


@contextmanager
def slurmrestd_alone(lab):
    """Yield the address of a second slurmrestd, started as it must be on a cluster with no accounting."""
    port, plugin = free_port(), "v0.0.38" if lab.release == "22.05" else "slurmctld"
    environment = "SLURM_JWT=daemon SLURMRESTD_SECURITY=disable_unshare_sysv,disable_unshare_files"
    program = f"/usr/sbin/slurmrestd -a rest_auth/jwt -s {plugin} 127.0.0.1:{port}"
    pid = lab.run(f"{environment} {program} </dev/null &>/dev/null & echo $!", "restd")
    try:
        eventually(lambda: lab.run(f"curl -s 127.0.0.1:{port}/openapi || true"))
        yield f"http://127.0.0.1:{port}"
    finally:
        lab.run(f"kill {pid}")


def advised(finding):
    """Return the lines that the doctor says to write or run."""
    return re.findall(r"(?m)^    (.*)", finding.fix)
