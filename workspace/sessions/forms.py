"""These are the job form, less what a session has no use for. Its choices, limits and checks all apply."""

from dataclasses import replace
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.translation import gettext_lazy as _

from accounts.limits.allowances import least
from accounts.limits.course_limits import session_cap
from accounts.models import User
from clusters.site.interactive import App
from jobs import amounts, submission
from jobs.fields import PathField
from jobs.forms import JobForm
from jobs.models import Job
from schedulers.errors import Refused
from schedulers.slurm.render import Recipe, render, shell_path
from workspace.files.place import Place
from workspace.sessions import app_fields, catalog, scripts, sessions
from workspace.sessions.models import Session

_UNUSED = ("base", "template", "origin", "grid", "at_once", "after", "nodes", "tasks", "stderr", "keep_going")


class _FixedCommandForm(JobForm):
    offers_legs = False
    usual_minutes = 120

    def __init__(self, user: User, data: QueryDict, *, name: str, stdout: str, lenient: bool) -> None:
        data = data.copy()
        for unused in _UNUSED:
            data.pop(unused, None)
        data["name"], data["stdout"], data["command"], data["sampled"] = name, stdout, "true", "on"
        super().__init__(user, data, lenient=lenient)

    def clean_nodelist(self) -> str:
        nodes = super().clean_nodelist()
        if "," in nodes:
            raise ValidationError(_("Name one node, or leave this empty."))
        return nodes


class SessionForm(_FixedCommandForm):
    def __init__(self, user: User, data: QueryDict, app_name: str, *, lenient: bool = False) -> None:
        super().__init__(user, data, name=app_name, stdout=f"~/{scripts.LOGS}/%x-%j.out", lenient=lenient)
        self.app: App | None = catalog.offered(self.choices.cluster).get(app_name)
        self.app_fields = app_fields.add_to(self, self.app, lenient=lenient)
        clusters = [cluster for cluster in self.choices.clusters if app_name in catalog.offered(cluster)]
        self.offer("cluster", [(cluster.name, cluster.label) for cluster in clusters])
        self.cap = session_cap(self.choices.cluster, self.choices.account)
        self.fields["folder"].help_text = _("Where it opens.")
        self.fields["nodelist"].label = _("Node")
        self.fields["nodelist"].widget.attrs["list"] = "known-nodes"
        self.fields["container"].help_text = _("The app runs inside it, with the GPUs.")
        if longest := catalog.longest_minutes(self.choices.cluster):
            self.fields["time"].help_text = _("At most %s.") % amounts.format_duration(timedelta(minutes=longest))

    @property
    def longest_minutes(self) -> int | None:
        return least(catalog.longest_minutes(self.choices.cluster), self.cap.minutes if self.cap else None)

    def clean_time(self) -> int | None:
        longest = catalog.longest_minutes(self.choices.cluster)
        if longest and amounts.parse_time(self.cleaned_data["time"]) > longest:
            message = _("A session can last %s at most. Run longer work as a batch job.")
            raise ValidationError(message % amounts.format_duration(timedelta(minutes=longest)))
        return super().clean_time()

    def recipe(self) -> Recipe:
        """Return the recipe, with less time while the course that is charged keeps its sessions short."""
        asked = super().recipe()
        asked = replace(asked, variables=app_fields.variables(self, self.app))
        return replace(asked, minutes=min(asked.minutes, self.cap.minutes)) if self.cap and asked.minutes else asked

    def script(self, opening: scripts.Opening | None = None) -> str:
        assert self.app
        return sessions.script_of(self.recipe(), self.app, self.choices.cluster, opening)

    def start(self, key: str, opening: scripts.Opening | None = None, *, allow_unmovable: bool = False) -> Session:
        assert self.app
        cluster, recipe = self.choices.cluster, self.recipe()
        return sessions.start(
            user=self.user,
            cluster=cluster,
            app_name=self.app.name,
            recipe=recipe,
            key=key,
            typed=self.typed(),
            opening=opening,
            allow_unmovable=allow_unmovable,
        )


class NotebookForm(_FixedCommandForm):
    notebook = PathField(
        label=_("Notebook"),
        required=True,
        placeholder="~/project/train.ipynb",
        help_text=_("Every cell is run. The result is saved beside it, with the job's number in its name."),
    )

    def __init__(self, user: User, data: QueryDict, *, lenient: bool = False) -> None:
        super().__init__(user, data, name="notebook", stdout="%x-%j.out", lenient=lenient)
        self.app = catalog.jupyter(self.choices.cluster)
        self.fields["notebook"].required = not lenient
        self.fields["nodelist"].label = _("Node")
        self.fields["container"].help_text = _("The notebook runs inside it, with the GPUs.")

    def clean_notebook(self) -> str:
        path: str = self.cleaned_data["notebook"]
        if path and not path.endswith(".ipynb"):
            raise ValidationError(_("A notebook's name ends in .ipynb."))
        return path

    @property
    def path(self) -> str:
        """Return the notebook's path as the job finds it from its working folder."""
        path: str = self.cleaned_data.get("notebook", "")
        return path if path.startswith(("/", "~/")) else f"{self.recipe().folder or '~'}/{path}"

    def script(self) -> str:
        self.is_valid()
        return render(scripts.notebook(self.recipe(), self.app, self.path))

    def start(self, key: str, *, allow_unmovable: bool = False) -> Job:
        cluster = self.choices.cluster
        if Place(self.user, cluster).run(f"test -f {shell_path(self.path)}").status:
            raise Refused(_("%s does not exist. Save the notebook, and check its path.") % self.path, field="notebook")
        return submission.request_job(
            user=self.user, cluster_name=cluster.name, script=self.script(), key=key, allow_unmovable=allow_unmovable
        )
