"""These forms edit rosters, staff, assignments and lab hours."""

from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.dates import WEEKDAYS
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import OneLine, prose
from accounts.models import User
from clusters import snapshots
from courses import roster, starters
from courses.models import Assignment, Course, Member, StarterFile
from jobs import amounts, presets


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
    instructions = prose(_("Instructions"), required=False)
    source = forms.ChoiceField(
        label=_("The job"), help_text=_("To make your own, fill in New job and choose “Save as a template”.")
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
    is_published = forms.BooleanField(label=_("Published: students can start it"), required=False)

    def __init__(self, user: User, data: Any, files: Any, *, initial: dict[str, Any], task: Assignment) -> None:
        super().__init__(data, files, initial=initial)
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
        source.required, source.choices = is_new, offered if is_new else [("", _("Keep it as it is")), *offered]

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
