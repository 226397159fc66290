"""Start, keep and stop sessions."""

import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.translation import gettext as _

from accounts import audit, credentials, people
from accounts.models import User
from clusters.models import QueueEntry
from clusters.site import Cluster
from clusters.site.interactive import App
from core import live
from core.live import topics
from jobs import cancelling, submission
from jobs.models import Job
from jobs.secrets import moving
from jobs.secrets.scripts import with_masked_tokens
from schedulers.errors import Refused, SchedulerError, Unavailable
from schedulers.shell.tunnels import NotListening
from schedulers.slurm.prepare import CLEAN_ENVIRONMENT
from schedulers.slurm.render import AGENT, Recipe, render
from schedulers.types import State
from workspace.files.place import Place
from workspace.sessions import agent_client, catalog, scripts, staff_access
from workspace.sessions.models import Session
from workspace.software import builds

UNWATCHED_SECONDS = 1800  # A shell with no job of its own ends after this long with no viewer, as its page says.


def start(
    *,
    user: User,
    cluster: Cluster,
    app_name: str,
    recipe: Recipe,
    key: str,
    typed: dict[str, Any] | None = None,
    opening: scripts.Opening | None = None,
    allow_unmovable: bool = False,
) -> Session:
    """Start a session with `recipe`'s resources and software, or raise SchedulerError. One `key` gives one session.

    A token in the recipe is moved to a secret. One that cannot be moved is refused, unless `allow_unmovable` is set.
    """
    _refuse_outsider(user, cluster)
    app, longest = catalog.offered(cluster).get(app_name), catalog.longest_minutes(cluster)
    if app is None:
        raise Refused(_("This cluster offers these apps: %s.") % ", ".join(catalog.offered(cluster)), field="app")
    if app.protocol == "http" and not settings.APPS_URL:
        raise Refused(_("Web apps need an address of their own. Ask an admin to set PORTAL_APPS_URL."))
    if app.protocol == "ssh" and recipe.secrets:
        raise Refused(_("An SSH sign-in cannot be given secrets. Read them there, as the Secrets page shows."))
    if not catalog.allows_minutes(cluster, recipe.minutes):
        raise Refused(_("A session needs a time limit of at most %s minutes.") % longest, field="time")
    script = script_of(recipe, app, cluster, opening)
    moved = moving.plan(user, cluster, script, allow_unmovable=allow_unmovable, typed=scripts.chosen(recipe))
    agent_client.install(credentials.web_shell(cluster), people.login_name(user, cluster))
    moving.store(user, cluster, moved)
    if typed and (moved.values or not allow_unmovable):
        typed = with_masked_tokens(typed)
    with transaction.atomic():
        # The site wrote the app's command, so the user could not take a token out of it.
        job = submission.request_job(
            user=user, cluster_name=cluster.name, script=moved.script, key=key, allow_tokens=True
        )
        job.events.filter(kind="created").update(reason=moved.notice)
        session = adopt(job, app, typed, has_agent=True)
        if opening:
            save(session, title=opening.title, notebook=opening.notebook, started_from=opening.started_from)
        return session


def script_of(recipe: Recipe, app: App, cluster: Cluster, opening: scripts.Opening | None = None) -> str:
    app = scripts.with_kernel(app, recipe, opening.kernel) if opening else app
    plain = replace(recipe, name=recipe.name or app.name, sampled=True)
    return render(scripts.session(plain, app, cluster))


def adopt(job: Job, app: App, typed: dict[str, Any] | None = None, *, has_agent: bool = False) -> Session:
    fields = {"owner_id": job.owner_id, "cluster": job.cluster, "login": job.login, "typed": typed}
    fields |= {"app": app.name, "title": app.title[:200], "protocol": app.protocol, "has_agent": has_agent}
    session, is_new = Session.objects.get_or_create(job=job, defaults=fields)
    if is_new:
        live.announce(topics.jobs(job.owner_id))
    return session


def is_missing(user: User, cluster: Cluster, app: App, recipe: Recipe) -> bool:
    """Look for the app on the login node, to spare a wait in the queue. In doubt, or in a container, the job tells."""
    if not (app.packages or app.if_missing) or recipe.container:
        return False
    with suppress(SchedulerError):
        check = scripts.presence_check(recipe, app)
        result = credentials.web_shell(cluster).run(check, as_user=people.login_name(user, cluster), login=True)
        return result.status == scripts.MISSING and "command not found" not in result.stderr
    return False


def environment_fault(user: User, cluster: Cluster, recipe: Recipe, *, needs_kernel: bool) -> str:
    """Say what the login node shows to be wrong with a notebook's environment. In doubt, the job tells."""
    if not (recipe.conda or recipe.venv):
        return ""
    with suppress(SchedulerError):
        status = Place(user, cluster).run(scripts.environment_check(recipe), login=True).status
        if status == scripts.OTHER_KIND and recipe.conda:
            return _("That folder is not a conda environment. If it is a venv, choose Python venv.")
        if status == scripts.OTHER_KIND:
            return _("That folder is not a venv. If it is a conda environment, choose Conda.")
        if status == scripts.NO_KERNEL and needs_kernel and not recipe.container:
            return _("It cannot run a notebook. Activate it in a terminal, and run “pip install ipykernel”.")
    return ""


def install(user: User, cluster: Cluster, app: App, recipe: Recipe, key: str) -> Job:
    _refuse_outsider(user, cluster)
    if not app.packages:
        raise Refused(_("The portal cannot install %s. Ask an admin.") % app.title)
    return builds.start(Place(user, cluster), scripts.install(recipe, app), key)


def running_jobs(user: User, cluster: Cluster) -> list[QueueEntry]:
    """Return the user's running jobs, however they were sent, other than sessions that have a way in of their own."""
    live_sessions = user.sessions.live().filter(cluster=cluster.name).select_related("job")
    own = [session.job.remote_id for session in live_sessions if session.job and session.state != "outdated"]
    entries = QueueEntry.objects.filter(
        cluster=cluster.name, user=people.login_name(user, cluster), state=State.RUNNING
    )
    return list(entries.exclude(job_id__in=[int(number) for number in own if number]).defer("status"))


def open_shell(user: User, cluster: Cluster, inside: str = "") -> Session:
    """Open a shell in the user's running job of that number or else on the login node, or return the open one."""
    _refuse_outsider(user, cluster)
    if not inside and not catalog.allows_login_shell(cluster):
        raise Refused(_("This site allows no shell on its login node. Start a terminal on a node instead."))
    if inside and inside not in (str(entry.record_id) for entry in running_jobs(user, cluster)):
        raise Refused(_("You have no running job of that number. It may have ended."))
    title = _("Terminal in job %s") % inside if inside else _("Terminal on the login node")
    fields = {"login": people.login_name(user, cluster), "title": title, "protocol": "terminal"}
    session, is_new = user.sessions.get_or_create(
        cluster=cluster.name, inside=inside, job=None, ended_at=None, defaults=fields
    )
    if is_new:
        try:
            _start_agent(session, cluster)
        except SchedulerError:
            session.delete()
            raise
        audit.record("shell.opened", user, user, f"{cluster.name}: {inside or 'login node'}")
    return session


def save(session: Session, **changes: object) -> None:
    """Change only these fields, and tell the owner's pages."""
    vars(session).update(changes)
    Session.objects.filter(pk=session.pk).update(**changes)
    live.announce(topics.jobs(session.owner_id))


def keep_alive(session: Session) -> None:
    Session.objects.filter(pk=session.pk).update(kept_at=timezone.now(), idle_ends_at=None)
    if session.idle_ends_at:
        live.announce(topics.jobs(session.owner_id))


def stop(session: Session, why: str = "") -> None:
    """Stop a session. A shell's batch job goes on. Raise SchedulerError if that shell cannot be reached."""
    if session.job_id:
        cancelling.ask_to_cancel(Job.objects.filter(pk=session.job_id), why=why)
        return
    target = agent_client.target_of(session)
    close(session)  # Whatever its agent does, the user can then open another.
    try:
        with suppress(NotListening):
            if target:
                target.stop()
    except SchedulerError as error:
        message = _("The shell is closed, but what runs in it may go on for half an hour. %s")
        raise Unavailable(message % error) from error


def close(session: Session) -> None:
    """Forget the secrets of a session that has ended."""
    ended_at = None if session.job_id else session.ended_at or timezone.now()
    changes = {"report": None, "is_ready": False, "look_at": None, "idle_ends_at": None, "ended_at": ended_at}
    Session.objects.filter(pk=session.pk).update(**changes)
    staff_access.end(session, None, "the session ended")
    session.passes.all().delete()
    live.announce(topics.jobs(session.owner_id))


def _refuse_outsider(user: User, cluster: Cluster) -> None:
    if people.cluster_for(user, cluster.name) is None:
        raise Refused(_("You have no access to this cluster."), field="cluster")
    if not cluster.supports.login_node:
        raise Refused(_("Sessions need a cluster with a login node."), field="cluster")


def _start_agent(session: Session, cluster: Cluster) -> None:
    shell, name = credentials.web_shell(cluster).on_one_node(), session.pk.hex
    program = 'exec "${SHELL:-bash}" -l'
    if session.inside:
        program = f'exec srun --jobid={session.inside} --overlap --nodes=1 --ntasks=1 --pty "${{SHELL:-bash}}" -i'
    agent_client.install(shell, session.login)
    log = f"{scripts.LOGS}/shell.out"
    options = f"--name={name} --loopback --unwatched={UNWATCHED_SECONDS}{'' if session.inside else ' --no-job'}"
    command = f"""{CLEAN_ENVIRONMENT}
        $(command -v setsid) {AGENT} {options} terminal {shlex.quote(program)} </dev/null >{log} 2>&1 3<&- &
        for _ in {{1..200}}; do [[ -f .gpu-portal/sessions/{name}.json ]] && exit; kill -0 $! || break; sleep 0.05; done
        tail -n 3 {log}; exit 1
    """
    result = shell.run(command, as_user=session.login, login=True)
    report = None if result.status else agent_client.read_report(shell, session)
    if report is None:
        raise Refused(_("The shell did not start. %s") % result.text[-500:])
    save(session, report=report, is_ready=True)
