"""Applicants and reviewers fill in these forms for a request for access."""

from datetime import date, timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import DayField, OneLine, prose
from accounts.models import AccessRequest, Adoption, Terms, User
from clusters import snapshots


def _in_days(days: int) -> date:
    return timezone.localdate() + timedelta(days=days)


def validate_end_date(day: date) -> None:
    last = _in_days(settings.SITE.access.max_days)
    if not _in_days(0) <= day <= last:
        raise ValidationError(_("Pick a day from today to %s. Access can be renewed.") % last.isoformat())


class AskForm(forms.Form):
    name = OneLine(label=_("Your full name"), max_length=150, help_text=_("Your username is made from it."))
    cluster = forms.ChoiceField(label=_("Cluster"))
    title = OneLine(max_length=150)
    reason = prose(_("What will you do, and why does it need the cluster?"), rows=5)
    sponsor = OneLine(label=_("Sponsor"), max_length=150, help_text=_("Your supervisor's name and address."))
    resources = prose(_("Other resources"), rows=2, required=False, help_text=_("Storage, memory, software."))
    gpus = forms.IntegerField(label=_("GPUs at once"), min_value=0, initial=1)
    ends_on = DayField(label=_("Needed until"), validators=[validate_end_date])

    def __init__(self, user: User, kind: str, data: Any) -> None:
        clusters = [(cluster.name, cluster.label) for cluster in settings.SITE.clusters if cluster.takes_requests]
        super().__init__(data, initial={"ends_on": _in_days(settings.SITE.access.default_days)})
        self.fields["cluster"] = forms.ChoiceField(label=_("Cluster"), choices=clusters)
        if len(clusters) == 1:
            self.fields["cluster"].widget, self.initial["cluster"] = forms.HiddenInput(), clusters[0][0]
        if user.name:
            del self.fields["name"]
        self.fields["title"].label = _("Project title")
        if kind == AccessRequest.Kind.COURSE:
            del self.fields["reason"], self.fields["resources"]
            self.fields["title"].label, self.fields["title"].help_text = _("Course"), _("Its code and title.")
            self.fields["sponsor"].label, self.fields["sponsor"].help_text = _("Instructor"), ""

    def clean_gpus(self) -> int:
        if self.cleaned_data["gpus"] > (limit := settings.SITE.access.max_gpus):
            raise ValidationError(_("Ask for at most %d. A reviewer can grant more if you explain why.") % limit)
        return int(self.cleaned_data["gpus"])


class TermsForm(forms.Form):
    gpus = forms.IntegerField(label=_("GPUs at once"), min_value=0, max_value=100_000)
    hours = forms.IntegerField(
        label=_("Longest job, in hours"),
        min_value=1,
        max_value=8760,
        required=False,
        help_text=_("Empty for the cluster's limit."),
    )
    ends_on = DayField(label=_("Last day"), validators=[validate_end_date])

    def __init__(self, terms: Terms, data: Any) -> None:
        super().__init__(data, initial=terms.terms)
        self._terms = terms
        cluster = settings.SITE.cluster(terms.cluster)
        if cluster and cluster.provisioning and (default := cluster.provisioning.slurm_account):
            catalog = snapshots.inventory(cluster).catalog
            is_guest = Adoption.objects.filter(cluster=cluster.name).exists()  # Then the others are not the portal's.
            accounts = {row.account for row in catalog.associations or [] if not is_guest} | {
                default,
                terms.slurm_account,
            }
            qos = sorted({*catalog.qos, terms.qos} - {""})
            self.fields["slurm_account"] = forms.ChoiceField(
                label=_("Slurm account"), choices=[(name, name) for name in sorted(accounts - {"", "root"})]
            )
            self.fields["qos"] = forms.ChoiceField(
                label="QoS", required=False, choices=[("", _("The account's")), *((name, name) for name in qos)]
            )

    @property
    def terms(self) -> dict[str, Any]:
        return self._terms.terms | self.cleaned_data


class VoteForm(forms.Form):
    version = forms.IntegerField(widget=forms.HiddenInput)
    text = prose(_("Reason or question"), required=False, help_text=_("The applicant reads it. Optional to approve."))


class TextForm(forms.Form):
    def __init__(self, label: Any, data: Any, **options: Any) -> None:
        super().__init__(data)
        self.fields["text"] = prose(label, **options)
