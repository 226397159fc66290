"""These forms ask what an act on many people needs to know. Their fields are the act's arguments."""

from datetime import timedelta
from typing import Any

from django import forms
from django.conf import settings
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.forms.access import TermsForm, validate_end_date
from accounts.forms.fields import DayField, OneLine
from accounts.models import Grant, Role
from clusters.site import Cluster


class GrantForm(TermsForm):
    title = OneLine(label=_("Course or project"), max_length=150)
    field_order = ["title"]

    def __init__(self, cluster: Cluster, data: Any) -> None:
        ends_on = timezone.localdate() + timedelta(days=settings.SITE.access.default_days)
        account = cluster.provisioning.slurm_account if cluster.provisioning else ""
        super().__init__(Grant(cluster=cluster.name, gpus=1, ends_on=ends_on, slurm_account=account), data)
        self._cluster = cluster

    def clean(self) -> dict[str, Any]:
        return self.terms | {"cluster": self._cluster.name}


def _grant_titles() -> list[tuple[str, Any]]:
    titles = Grant.objects.active().order_by("title").values_list("title", flat=True).distinct()
    return [("", _("All that they have")), *((title, title) for title in titles)]


class WhichGrantForm(forms.Form):
    title = forms.ChoiceField(label=_("Which access"), choices=_grant_titles, required=False)


class LastDayForm(WhichGrantForm):
    ends_on = DayField(label=_("Last day"), validators=[validate_end_date])


class RoleForm(forms.Form):
    role = forms.ChoiceField(label=_("New role"), choices=[("", "–"), *Role.choices])


class SuspendForm(forms.Form):
    reason = OneLine(label=_("Reason for suspending"), max_length=500, help_text=_("Each of them will read it."))
