"""These forms edit an assignment's rules and extensions, and a course's teams."""

import re
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import OneLine
from courses.handin import rules, teams
from courses.models import Course, Member

MAX_PATTERNS = 50


class MomentField(forms.DateTimeField):
    """A time on the course's clock. A deadline that is typed to the minute includes all of that minute."""

    zone = ZoneInfo("UTC")

    def __init__(self, label: Any, help_text: Any, *, is_deadline: bool = True) -> None:
        errors = {"invalid": _("Write it as year-month-day and time, such as 2031-04-30 23:59.")}
        widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")
        super().__init__(label=label, help_text=help_text, required=False, widget=widget, error_messages=errors)
        self._is_deadline = is_deadline

    def prepare_value(self, value: Any) -> Any:
        with timezone.override(self.zone):
            return super().prepare_value(value)

    def to_python(self, value: Any) -> datetime | None:
        text = value.isoformat() if isinstance(value, datetime) else str(value or "").strip()
        if text and not re.match(r"2\d{3}-\d\d-\d\d[T ]\d\d:\d\d", text):
            raise ValidationError(self.error_messages["invalid"])
        try:
            with timezone.override(self.zone):
                moment: datetime | None = super().to_python(value)
        except ValidationError as error:
            if error.code != "ambiguous_timezone":
                raise
            message = _("The clocks change then, so that time comes twice or never. Choose another.")
            raise ValidationError(message) from None
        if moment and self._is_deadline and len(text) == len("2031-04-30T23:59"):
            moment = moment.replace(second=59, microsecond=999_999)
        return moment and moment.astimezone(UTC)


class PatternsField(forms.Field):
    def __init__(self, label: Any, help_text: Any) -> None:
        super().__init__(label=label, help_text=help_text, required=False, widget=forms.Textarea({"rows": 3}))

    def prepare_value(self, value: Any) -> Any:
        return "\n".join(value) if isinstance(value, list) else value

    def to_python(self, value: Any) -> list[str]:
        lines = (line.strip().replace("\\", "/").removeprefix("./") for line in (value or "").splitlines())
        patterns = list(dict.fromkeys(filter(None, lines)))
        if len(patterns) > MAX_PATTERNS:
            raise ValidationError(_("Give at most %d lines. A folder's name stands for all in it.") % MAX_PATTERNS)
        for pattern in patterns:
            is_outside = pattern.startswith(("/", "~")) or ".." in pattern.split("/")
            if is_outside or not pattern.isprintable() or len(pattern) > 200 or ", " in pattern:
                message = _("“%s” is not one path below the assignment's folder. Put each on a line of its own.")
                raise ValidationError(message % pattern[:60])
            if "/." in f"/{pattern.rpartition('/')[0]}":
                raise ValidationError(_("“%s” is in a hidden folder, and those are never handed in.") % pattern)
        return patterns


class _InZone(forms.Form):
    def __init__(self, course: Course, data: Any, **options: Any) -> None:
        super().__init__(data, **options)
        self.course = course
        for field in self.fields.values():
            if isinstance(field, MomentField):
                field.zone = course.clock


class RulesForm(_InZone):
    opens_at = MomentField(_("Opens"), _("Until then students see nothing of it."), is_deadline=False)
    due_at = MomentField(_("Due"), _("All of that minute is on time."))
    closes_at = MomentField(_("Closes"), _("Empty to take late work until the course ends."))
    points = forms.FloatField(label=_("Full mark"), min_value=0.01, max_value=10**6)
    attempts = forms.IntegerField(
        label=_("Attempts"), min_value=1, max_value=1000, required=False, help_text=_("Empty for no limit.")
    )
    late_percent = forms.FloatField(
        label=_("Penalty a day, in %"), min_value=0, max_value=100, help_text=_("Of the mark, for each day begun.")
    )
    max_grace_days = forms.IntegerField(
        label=_("Grace days, at most"),
        min_value=0,
        max_value=365,
        required=False,
        help_text=_("Empty for all that a student has left."),
    )
    by_team = forms.BooleanField(label=_("Teams hand in together"), required=False)
    wanted = PatternsField(_("Files that are handed in"), _("One a line, such as *.py or report/. Empty for all."))
    required = PatternsField(_("Files that are required"), _("One a line. Nothing is taken without them."))

    def clean(self) -> None:
        times = [moment for name in rules.TIMES if (moment := self.cleaned_data.get(name))]
        if times != sorted(times):
            raise ValidationError(_("It must open before it is due, and cannot close before it is due."))


class GraceForm(forms.Form):
    grace_days = forms.IntegerField(
        label=_("Grace days for each student"),
        min_value=0,
        max_value=365,
        help_text=_("Late days that cost nothing, for the whole course. They are used in the order of due times."),
    )


class ExtensionForm(_InZone):
    who = forms.ChoiceField(label=_("For"))
    due_at = MomentField(_("Their due time"), _("Closing moves by as much."))
    extra_attempts = forms.IntegerField(label=_("Extra attempts"), min_value=0, max_value=1000, required=False)

    def __init__(self, course: Course, data: Any) -> None:
        super().__init__(course, data, prefix="extension")
        who = self.fields["who"]
        assert isinstance(who, forms.ChoiceField)
        who.choices = [
            ("", _("Choose a student or a team")),
            *((f"member-{member.pk}", f"{member.name} {member.email}") for member in teams.students(course)),
            *((f"team-{team.pk}", _("Team %s") % team) for team in course.teams.order_by("name")),
        ]

    def clean_who(self) -> list[Member]:
        kind, _dash, key = self.cleaned_data["who"].partition("-")
        return list(teams.students(self.course).filter(**{"teams" if kind == "team" else "pk": key}))

    def clean(self) -> None:
        if not self.errors and not self.cleaned_data["due_at"] and self.cleaned_data["extra_attempts"] is None:
            raise ValidationError(_("Give a due time, extra attempts, or both."))


class TeamSizeForm(forms.Form):
    team_size = forms.IntegerField(
        label=_("Students may form teams of up to"),
        min_value=2,
        max_value=100,
        required=False,
        help_text=_("Empty if only the staff form teams."),
    )


class TeamNameForm(forms.Form):
    name = OneLine(label=_("Team name"), max_length=100)


class TeamForm(TeamNameForm):
    addresses = forms.CharField(
        label=_("Students' mail addresses"),
        max_length=20_000,
        widget=forms.Textarea({"rows": 3}),
        help_text=_("They leave the teams that they are in. If a team has this name, they are added to it."),
    )

    def clean_addresses(self) -> list[str]:
        found = [word for word in re.split(r"[\s,;<>\"]+", self.cleaned_data["addresses"]) if "@" in word]
        if not found:
            raise ValidationError(_("Give at least one mail address."))
        return found


class InvitationForm(forms.Form):
    address = forms.EmailField(label=_("A classmate's mail address"), max_length=254)
