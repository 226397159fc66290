"""These forms stop a session, reserve nodes once, and keep sessions short."""

from datetime import datetime
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import OneLine
from courses.forms.teaching import LabForm
from courses.models import Course
from jobs import amounts


class MomentField(forms.DateTimeField):
    def __init__(self, **options: Any) -> None:
        widget = forms.DateTimeInput({"type": "datetime-local"}, format="%Y-%m-%dT%H:%M")
        errors = {"invalid": _("Write the day and the time, such as 2031-04-30 18:00.")}
        super().__init__(widget=widget, error_messages=errors, input_formats=["%Y-%m-%d %H:%M"], **options)


class StopForm(forms.Form):
    reason = OneLine(label=_("Reason"), max_length=300, help_text=_("Its owner is told this, with your name."))


class ShortenForm(forms.Form):
    starts_at = MomentField(label=_("From"), required=False, help_text=_("Leave this empty to start now."))
    ends_at = MomentField(label=_("Until"))
    minutes = OneLine(label=_("A session gets at most"), max_length=60, initial="45 min")

    def __init__(self, course: Course, data: Any) -> None:
        super().__init__(data, auto_id="shorten_%s")
        self._clock = course.clock

    def full_clean(self) -> None:
        with timezone.override(self._clock):
            super().full_clean()

    def clean_starts_at(self) -> datetime:
        return self.cleaned_data["starts_at"] or timezone.now().replace(second=0, microsecond=0)

    def clean_minutes(self) -> int:
        return amounts.parse_time(self.cleaned_data["minutes"])


class ReserveForm(LabForm):
    starts_at = MomentField(label=_("From"))
    field_order = ["starts_at"]

    def __init__(self, course: Course, data: Any) -> None:
        super().__init__(course, data)
        del self.fields["weekday"], self.fields["starts"]
        self._clock = course.clock

    def full_clean(self) -> None:
        with timezone.override(self._clock):
            super().full_clean()
