from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

from accounts import tokens
from accounts.forms.fields import OneLine
from jobs.webhooks import sending as webhooks

_TITLES = {
    "jobs": _("Jobs"),
    "files": _("Files"),
    "sessions": _("Sessions"),
    "keys": _("SSH keys"),
    "requests": _("Requests"),
    "courses": _("Courses"),
    "grades": _("Marks and leaderboards"),
    "submissions": _("Hand-ins"),
    "reports": _("Reports"),
    "benchmarks": _("Benchmarks"),
    "plans": _("Plans for the slices"),
    "webhooks": _("Webhooks"),
}
_RIGHTS = {"read": _("Read"), "write": _("Read and change")}
# `gpu-portal usage` is left out. An admin's or a lead's report names other people, and their use.
_COMMAND_LINE_SCOPES = {"jobs": "jobs:write", "files": "files:read", "submissions": "submissions:write"}


class TokenForm(forms.Form):
    name = OneLine(label=_("Name"), max_length=100, help_text=_("Where you will use it, such as “my laptop”."))
    days = forms.IntegerField(label=_("Days until it expires"), min_value=1)

    def __init__(self, data: Any) -> None:
        longest = settings.SITE.api.max_token_days
        super().__init__(data, initial={"days": min(90, longest)} | _COMMAND_LINE_SCOPES)
        self.fields["days"].help_text = _("At most %d.") % longest
        for area in tokens.AREAS:
            rights = [(f"{area}:{key}", label) for key, label in _RIGHTS.items() if f"{area}:{key}" in tokens.SCOPES]
            self.fields[area] = forms.ChoiceField(
                label=_TITLES[area], required=False, choices=[("", _("No access")), *rights]
            )

    @property
    def areas(self) -> list[forms.BoundField]:
        return [self[area] for area in tokens.AREAS]

    @property
    def scopes(self) -> list[str]:
        return [scope for area in tokens.AREAS if (scope := self.cleaned_data.get(area))]

    def clean(self) -> None:
        if not self.scopes:
            raise ValidationError(_("Give it access to at least one thing."))


class WebhookForm(forms.Form):
    url = forms.CharField(label=_("Address"), max_length=1000, widget=forms.URLInput)
    events = forms.MultipleChoiceField(
        label=_("Events"),
        required=False,
        widget=forms.CheckboxSelectMultiple,
        choices=[(event, event) for event in sorted(webhooks.EVENTS)],
        help_text=_("Tick none to get them all."),
    )

    def __init__(self, data: Any) -> None:
        super().__init__(data)
        self.fields["url"].help_text = _("On one of: %s") % ", ".join(settings.SITE.api.webhook_hosts)
