"""These forms ask for a course, set its terms, and ask for more hours."""

from datetime import date, timedelta
from functools import cache
from typing import Any
from zoneinfo import available_timezones

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import DayField, OneLine, prose
from courses import approval
from courses.models import Course

MAX_AMOUNT = 1_000_000


def _count_field(label: Any, least: int = 1, most: int = MAX_AMOUNT, **options: Any) -> forms.IntegerField:
    return forms.IntegerField(label=label, min_value=least, max_value=most, **options)


def _member_hours_field() -> forms.FloatField:
    return forms.FloatField(
        label=_("GPU hours per student"),
        required=False,
        min_value=0.001,
        max_value=MAX_AMOUNT,
        help_text=_("Empty for no limit."),
    )


@cache
def zones() -> list[str]:
    return ["UTC", *sorted(name for name in available_timezones() if "/" in name)]


class TermsForm(forms.Form):
    starts_on = DayField(label=_("First day"))
    ends_on = DayField(label=_("Last day"))
    gpu_hours = _count_field(_("GPU hours in all"), help_text=_("A slice counts as its share of a card."))
    member_hours = _member_hours_field()
    gpus = _count_field(_("GPUs at once, each"), most=10_000)
    all_gpus = _count_field(_("GPUs at once, together"), required=False, help_text=_("Empty for no limit."))
    job_hours = _count_field(
        _("Longest job, in hours"), most=8760, required=False, help_text=_("Empty for the cluster's limit.")
    )
    lab_nodes = _count_field(_("Nodes for labs"), 0, 10_000, help_text=_("Reserved in the weekly lab hours."))
    lab_hours = _count_field(_("Lab hours a week"), 0, 168)

    def __init__(self, kind: str, data: Any, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        if kind == Course.Kind.PROJECT:
            del self.fields["lab_nodes"], self.fields["lab_hours"]
            self.fields["member_hours"].label = _("GPU hours per member")

    def clean_starts_on(self) -> date:
        day: date = self.cleaned_data["starts_on"]
        if abs(day - timezone.localdate()) > timedelta(days=7300):
            raise ValidationError(_("That is more than 20 years away. Check the year."))
        return day

    def clean_ends_on(self) -> date:
        day: date = self.cleaned_data["ends_on"]
        last = timezone.localdate() + timedelta(days=settings.SITE.access.max_days)
        if not self.cleaned_data.get("starts_on", date(2000, 1, 1)) <= day <= last:
            raise ValidationError(_("Pick a day from the first day to %s.") % last.isoformat())
        return day


class AskForm(TermsForm):
    title = OneLine(label=_("Title"), max_length=100)
    term = OneLine(label=_("Term"), max_length=40, help_text=_("Such as Spring 2031."))
    cluster = forms.ChoiceField(
        label=_("Cluster"), choices=lambda: [(cluster.name, cluster.label) for cluster in approval.clusters()]
    )
    zone = forms.ChoiceField(label=_("Time zone"), choices=lambda: [(name, name) for name in zones()])
    purpose = prose(_("What will be run, and by how many people?"), required=False)
    field_order = ["title", "term", "cluster", "zone"]

    def __init__(self, kind: str, data: Any, initial: dict[str, Any]) -> None:
        super().__init__(kind, data, initial)
        if kind == Course.Kind.PROJECT:
            del self.fields["term"]

    def clean_ends_on(self) -> date:
        if (day := super().clean_ends_on()) < timezone.localdate():
            raise ValidationError(_("That day has passed. Pick a later one."))
        return day


class SettingsForm(forms.Form):
    title = OneLine(label=_("Title"), max_length=100)
    member_hours = _member_hours_field()
    mails_weekly = forms.BooleanField(label=_("Mail the instructors a report each Monday"), required=False)


class TopUpForm(forms.Form):
    hours = _count_field(_("More GPU hours"))
    reason = OneLine(label=_("What for?"), max_length=500, required=False)


class RangeForm(forms.Form):
    first = DayField(label=_("From"))
    last = DayField(label=_("To"))

    def clean(self) -> None:
        given = self.cleaned_data
        if not self.errors and not date(2000, 1, 1) <= given["first"] <= given["last"] < date(2200, 1, 1):
            raise ValidationError(_("Give a first day that is not after the last, and check the years."))
