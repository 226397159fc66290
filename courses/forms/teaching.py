"""These forms edit rosters, staff, assignments and lab hours."""

from copy import deepcopy
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.dates import WEEKDAYS
from django.utils.translation import gettext_lazy as _

from accounts import people
from accounts.forms.fields import OneLine, prose
from accounts.models import User
from clusters import snapshots
from core import masking
from courses import assignments, notebooks, roster, starters
from courses.models import Assignment, Course, Member, StarterFile
from jobs import amounts, importing, presets
from jobs.choices import NO_GPU
from jobs.fields import LineField
from jobs.forms import JobForm
from workspace.files.place import Place
from workspace.sessions import sessions
from workspace.software import environments

MAX_INSTRUCTIONS = 20_000


class RosterForm(forms.Form):
    file = forms.FileField(
        label=_("An exported list"),
        required=False,
        help_text=_("From Canvas, Moodle, Brightspace, Blackboard or a spreadsheet: CSV, TSV or XLSX."),
    )
    text = forms.CharField(label=_("Or paste it"), required=False, strip=False, widget=forms.Textarea({"rows": 6}))
    domain = OneLine(
        label=_("Mail domain"), max_length=200, required=False, help_text=_("For a list that has only usernames.")
    )

    def clean(self) -> None:
        given = self.cleaned_data
        if not self.errors and bool(given["file"]) == bool(given["text"].strip()):
            raise ValidationError(_("Choose a file or paste a list: one of the two."))

    def read(self) -> roster.Roster:
        given = self.cleaned_data
        data = given["file"].read(roster.MAX_BYTES + 1) if given["file"] else given["text"].encode(errors="replace")
        try:
            return roster.read(data, given["domain"])
        except roster.Unreadable as error:
            raise ValidationError(str(error)) from None


class PersonForm(forms.Form):
    email = forms.EmailField(label=_("Mail address"), max_length=254)
    role = forms.ChoiceField(
        label=_("Role"),
        required=False,
        choices=[("", _("No change")), *Member.Role.choices],
        help_text=_("Someone new is a student, unless you choose."),
    )
    section = OneLine(label=_("Section"), max_length=100, required=False, help_text=_("Empty for no change."))


class _ManyFiles(forms.FileInput):
    allow_multiple_selected = True


class AssignmentForm(forms.Form):
    title = OneLine(label=_("Title"), max_length=100)
    instructions = forms.CharField(
        label=_("Instructions"),
        required=False,
        max_length=MAX_INSTRUCTIONS,
        widget=forms.Textarea({"rows": 8}),
        help_text=_("In Markdown: # headings, **bold**, `code`, lists, tables and links."),
    )
    kind = forms.ChoiceField(
        label=_("Start runs"), required=False, choices=Assignment.Kind.choices, widget=forms.RadioSelect
    )
    notebook = LineField(
        label=_("Notebook to open"),
        max_length=1000,
        help_text=_("A starter file, such as lab.ipynb. Leave this empty if there is only one notebook."),
    )
    source = forms.ChoiceField(
        label=_("The job"),
        required=False,
        help_text=_("To make your own, fill in New job and choose “Save as a template”."),
    )
    starters = forms.Field(
        label=_("Starter files"),
        required=False,
        widget=_ManyFiles,
        help_text=_("Files or one zip, up to 10 MB. Each replaces the one of its name, and the others stay."),
    )
    remove = forms.MultipleChoiceField(
        label=_("Remove starter files"), required=False, widget=forms.CheckboxSelectMultiple
    )
    locked = forms.MultipleChoiceField(
        label=_("Students cannot change"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        choices=[(key, label) for key, (label, _fields) in presets.LOCKS.items() if key not in ("place", "folder")],
    )
    note = prose(
        _("Note to those who have started"),
        rows=2,
        required=False,
        help_text=_("They are sent changed starter files and a notice, which has this note. A note alone is sent too."),
    )
    is_published = forms.BooleanField(label=_("Published: students can start it"), required=False)

    def __init__(
        self, user: User, data: Any, files: Any, *, initial: dict[str, Any], task: Assignment, job: Any = None
    ) -> None:
        """`job` has the job form's values, if they are given in place of a template."""
        own = {"kind": task.kind, "notebook": task.notebook}
        super().__init__(data, files, initial=notebooks.settings_of(task) | own | initial)
        self._user, self._task = user, task
        self.typed: dict[str, list[str]] | None = job  # Once the form is valid, this is for `assignments.save`.
        self._add_notebook_settings()
        is_new, remove = not task.pk, self.fields["remove"]
        self._paths = [] if is_new else list(task.files.values_list("path", flat=True))
        assert isinstance(remove, forms.ChoiceField)
        remove.choices = [(path, path) for path in self._paths]
        if not self._paths:
            del self.fields["remove"]
        saved = [(str(key), title) for key, title in presets.open_to(user).values_list("pk", "title")]
        offered = [*saved, *((key, preset.title) for key, preset in presets.shipped().items())]
        source = self.fields["source"]
        assert isinstance(source, forms.ChoiceField)
        self._has_job = not is_new and task.kind == Assignment.Kind.JOB
        source.choices = [("", _("Keep it as it is")), *offered] if self._has_job else offered

    def _add_notebook_settings(self) -> None:
        """Add the session form's fields. They are checked by that form, and only for a notebook."""
        choices = assignments.choices_of(self._task.course)
        self.knows_cluster = choices is not None
        space = self._task.course.space  # Its environments are listed even for an admin, who is in no space.
        self.environment_groups = [(_("From %s") % space, space.environments)] if space and space.environments else []
        for name in notebooks.SETTINGS:
            model = JobForm.base_fields[name]
            widget = forms.TextInput if name == "gpus" else deepcopy(model.widget)
            self.fields[name] = forms.CharField(
                label=model.label, help_text=model.help_text, widget=widget, required=False, max_length=500
            )
        for name in ("modules", "container"):
            self.fields[name].widget.attrs["list"] = f"known-{name}"
        types = [offer.stock.type for offer in choices.offers.values()] if choices else []
        gpus = {kind.key: f"{kind.title}: {kind.count_of(1)}" if kind.is_slice else kind.title for kind in types}
        gpus[NO_GPU] = str(_("No GPU"))
        if present := self.initial["gpu"]:  # It must not turn into another unseen, if it is no longer on offer.
            gpus.setdefault(present, present)
        self.fields["gpu"].widget = forms.Select(choices=list(gpus.items()))
        self.fields["environment"].help_text = _("It needs ipykernel, and students must be able to read it.")
        self.fields["container"].widget.attrs.pop("placeholder", None)  # Its example is a path in one's own home.
        self.fields["container"].help_text = _("It needs JupyterLab, which runs inside it.")

    def clean_kind(self) -> str:
        return str(self.cleaned_data["kind"] or self._task.kind)

    def clean(self) -> None:
        given, kind = self.cleaned_data, self.cleaned_data.get("kind")
        if self.errors:
            return
        if kind == Assignment.Kind.NOTEBOOK:
            self._clean_notebook_settings()
        elif kind == Assignment.Kind.FILES:
            self.typed = {}
        elif source := presets.find(self._user, given["source"]):
            self.typed = assignments.job_from(self._task.course, source)
        elif not (self._has_job or self.typed):
            self.add_error("source", _("Choose the job that students run."))
        if kind == Assignment.Kind.JOB and not self.errors:
            self._correct_job()

    def _correct_job(self) -> None:
        """Give the job's environment its true kind. An older template, or the API's default, may take it for conda."""
        typed = self._task.template.typed if self.typed is None else self.typed
        job = importing.form_data(typed)
        named = str(job.get("environment_kind") or "conda")
        if (found := self._kind_of(str(job.get("environment", "")), named)) != named:
            self.typed = typed | {"environment_kind": [found]}

    def _kind_of(self, environment: str, named: str) -> str:
        cluster = people.cluster_for(self._user, self._task.course.cluster) if environment else None
        return environments.kind_of(Place(self._user, cluster), environment, named) if cluster else named

    def _clean_notebook_settings(self) -> None:
        course, given = self._task.course, self.cleaned_data
        if reason := notebooks.why_not_offered(course):
            raise ValidationError(reason)
        if not self.knows_cluster:
            raise ValidationError(
                _("The lead's account is not ready, so the course's GPUs are not known. Try again soon.")
            )
        chosen = {name: given[name] or notebooks.USUAL[name] for name in notebooks.SETTINGS}
        chosen["environment_kind"] = self._kind_of(chosen["environment"], chosen["environment_kind"])
        form = notebooks.session_form(course.lead, course, chosen)
        for name, errors in form.errors.items():
            self.add_error(name if name in notebooks.SETTINGS else None, str(errors[0]))
        self.typed = {name: values for name, values in form.typed().items() if name in notebooks.SETTINGS}
        for name in (name for name in notebooks.SETTINGS if masking.find(chosen[name])):
            self.add_error(name, _("This seems to hold a token, which every student could read. Take it out."))
        if given["is_published"] and not form.errors and (cluster := people.cluster_for(self._user, course.cluster)):
            in_python = notebooks.any_in_python(self._task, given["starters"])
            if fault := sessions.environment_fault(self._user, cluster, form.recipe(), needs_kernel=in_python):
                self.add_error("environment", fault)

    def clean_starters(self) -> list[StarterFile]:
        return starters.read_uploads(self.cleaned_data["starters"] or [], self._paths)


class LabForm(forms.Form):
    weekday = forms.TypedChoiceField(label=_("Day"), coerce=int, choices=list(WEEKDAYS.items()))
    starts = forms.TimeField(label=_("Starts at"), widget=forms.TimeInput({"type": "time"}))
    minutes = OneLine(label=_("Lasts"), max_length=60, initial="1h")
    partition = forms.ChoiceField(label=_("Partition"))
    nodes = forms.IntegerField(label=_("Nodes"), min_value=1, initial=1)

    def __init__(self, course: Course, data: Any) -> None:
        super().__init__(data)
        partitions = snapshots.catalog(course.config).partitions if course.config else []
        names = [partition.name for partition in partitions if partition.accepts_jobs and not partition.allow_groups]
        self.fields["partition"] = forms.ChoiceField(label=_("Partition"), choices=[(name, name) for name in names])

    def clean_minutes(self) -> int:
        return amounts.parse_time(self.cleaned_data["minutes"])
