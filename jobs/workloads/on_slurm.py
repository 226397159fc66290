"""Runs a command as a batch job in a copy of the user's folder, with a Ray of its own if it asks for one."""

import hashlib
import math
import posixpath
import shlex
from collections.abc import Sequence
from dataclasses import replace

from django.conf import settings
from django.utils.translation import gettext as _

from accounts import credentials, people
from accounts.models import User
from clusters.site import Cluster
from jobs import amounts, presets, submission
from jobs.choices import NO_GPU, Choices
from jobs.legs import planning
from jobs.models import Job
from jobs.workloads.runs import Run, package_path_lines, pip_install_lines
from schedulers.errors import Refused
from schedulers.kubernetes import manifest
from schedulers.ray import code as archives
from schedulers.shell import Shell
from schedulers.shell.archives import unpack
from schedulers.slurm import legs, render, script

RUNS = "gpu-portal-runs"  # This folder is in the home folder.
# A job with a Ray gets this if it names no memory. Ray itself takes 1 GB, and many sites' default is less.
RAY_MEMORY_MIB = 8192


def script_of(user: User, cluster: Cluster, run: Run, mail_events: Sequence[str]) -> str:
    text = render.render(replace(_recipe(user, cluster, run), mail_events=tuple(mail_events)))
    script.parse(text)
    return text


def send(user: User, cluster: Cluster, run: Run, text: str, archive: bytes | None, key: str) -> Job:
    """Submit `text`, from `script_of`. Raise Refused, or Unavailable if the login node does not take the code."""
    folder = ""
    if archive is not None or run.pip:
        mark = hashlib.sha256(ascii(key).encode() + (archive or b"")).hexdigest()[:10]
        folder = f"{RUNS}/{manifest.slug(run.name, 40) or 'run'}-{mark}"
        if archive is not None:
            archives.read(archive)
        if not submission.is_used(user, key):
            _upload_code(credentials.web_shell(cluster), people.login_name(user, cluster), folder, archive)
    return submission.request_job(
        user=user, cluster_name=cluster.name, script=text, key=key, folder=folder, allow_tokens=run.allow_tokens
    )


def _command(run: Run) -> str:
    lines = [
        *(f"export {name}={shlex.quote(value)}" for name, value in run.variables.items()),
        *package_path_lines(run),
    ]
    if not run.with_ray:
        return "\n".join([*lines, *pip_install_lines(run), run.command])
    # The template defines entry_point, and the rest of it starts Ray, calls that function and takes Ray down.
    _example, rest = presets.shipped()["ray"].typed["command"][0].split("\n}\n", 1)
    body = [*pip_install_lines(run), f"sh -c {shlex.quote(run.command)}"]
    return "\n".join([*lines, "entry_point() {", *(f"  {line}" for line in body), "}", rest])


def _recipe(user: User, cluster: Cluster, run: Run) -> render.Recipe:
    """Use the partition that the job form would choose and, with no type named, the smallest GPU that has enough."""
    picked = {"cluster": cluster.name, "account": run.account, "gpus": str(int(run.gpus))}
    choices = Choices(user, picked)
    if run.gpus and run.gpu_type and choices.is_known and run.gpu_type not in choices.offers:
        message = _("No GPU of type %(asked)s is open to you. The types are: %(open)s.")
        raise Refused(message % {"asked": run.gpu_type, "open": ", ".join(choices.offers) or _("none")}, field="gpus")
    enough = next((key for key, offer in choices.offers.items() if offer.most >= run.gpus), "")
    choices = Choices(user, picked | {"gpu": (run.gpu_type or enough) if run.gpus else NO_GPU}, run.minutes)
    account, minutes = run.account or choices.account, run.minutes
    if not minutes and choices.rights.allowance(account).minutes:  # The partition's default may exceed the grant's.
        minutes = choices.limits.minutes
    plan, longest = None, choices.limits.minutes
    if run.keep_going:
        minutes, total = planning.plan(run.minutes, run.total_minutes, longest)
        plan = legs.Legs(total, run.saves_in)
    elif cluster.supports.requeues and minutes and longest and minutes > longest:
        message = _("The longest you can have here is %s. Ask for less, or run it in legs with --keep-going.")
        raise Refused(message % amounts.format_limit(longest), field="time")
    is_file = "://" in run.image or run.image.endswith(".sif") or run.image.startswith(("/", "~", "."))
    return render.Recipe(
        command=_command(run),
        name=run.name,
        partition=choices.partition.name if choices.partition else "",
        account=account,
        gpu_type=choices.gres_type if choices.is_known else run.gpu_type,
        gpus=int(run.gpus),
        cpus=math.ceil(run.cpus) if run.cpus else None,
        memory_mib=run.memory_mib or (RAY_MEMORY_MIB if run.with_ray else None),
        nodes=1 if run.with_ray else None,
        minutes=minutes,
        keep_going=plan,
        container=run.image if is_file or not run.image else f"docker://{run.image}",
        secrets=tuple(sorted(set(run.secrets))),
        sampled=True,
    )


def _upload_code(shell: Shell, login: str, folder: str, archive: bytes | None) -> None:
    """Unpack the code into the folder. That appears whole or not at all, so an existing one is an earlier try's."""
    shell.run(f"mkdir -p -- {shlex.quote(folder if archive is None else RUNS)}", as_user=login)
    if archive is None or shell.run(f"test -e {shlex.quote(folder)}", as_user=login).status == 0:
        return
    try:
        with shell.disk(as_user=login) as disk:
            target = posixpath.join(disk.home, folder)
            try:
                disk.stat(f"{target}.zip")
            except FileNotFoundError:
                disk.create(f"{target}.zip", 0o600)
            disk.write(f"{target}.zip", 0, archive)
        most = settings.SITE.files.max_upload_bytes
        unpack(shell, f"{target}.zip", target, as_user=login, max_upload_bytes=most)
    except OSError as error:
        message = _("Your code could not be written to %s. The disk or your quota may be full.")
        raise Refused(message % folder) from error
    finally:
        shell.run(f"rm -f -- {shlex.quote(folder)}.zip", as_user=login)
