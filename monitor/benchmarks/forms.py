import re
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from accounts.forms.fields import DayField
from clusters.gpus import Stock
from gpu_portal_client import text
from jobs.fields import LineField, PathField
from monitor.benchmarks import cards, parsing, running


class _GpuForm(forms.Form):
    gpu = forms.ChoiceField(label=_("GPU type"))
    node = forms.ChoiceField(label=_("Node"), required=False)

    def __init__(self, stocks: list[Stock], nodes: list[tuple[str, Any]], *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        names = sorted({node.name for stock in stocks for node in stock.nodes})
        kinds = [(stock.type.key, stock.type.count_of(1).removeprefix("1 × ")) for stock in stocks]
        self.fields["gpu"].choices = kinds  # type: ignore[attr-defined]
        self.fields["node"].choices = [*nodes, *zip(names, names, strict=True)]  # type: ignore[attr-defined]


class StartForm(_GpuForm):
    suite = forms.ChoiceField(label=_("Suite"), choices=list(running.SUITES.items()))
    every_days = forms.TypedChoiceField(
        label=_("Repeat"), coerce=int, choices=[(0, _("No")), (1, _("Daily")), (7, _("Weekly")), (30, _("Monthly"))]
    )
    modules = LineField(label=_("Modules"))
    environment = PathField(
        label=_("Conda name or venv path"), help_text=_("With none, the job installs torch once into ~/venvs/torch.")
    )

    def __init__(self, stocks: list[Stock], *arguments: Any, **options: Any) -> None:
        super().__init__(stocks, [("", _("Any")), (running.EVERY_NODE, _("Every node"))], *arguments, **options)

    def clean(self) -> None:
        for name in ("modules", "environment"):
            if re.search(r"(^|\s)-", self.cleaned_data.get(name, "")):
                self.add_error(name, _("A name cannot start with a hyphen."))

    def plan(self) -> dict[str, str]:
        return {name: self.cleaned_data[name] for name in ("suite", "gpu", "node", "modules", "environment")}


class UploadForm(_GpuForm):
    day = DayField(label=_("Measured on"), initial=timezone.localdate)
    log = forms.FileField(label=_("Log"))

    def __init__(self, stocks: list[Stock], *arguments: Any) -> None:
        super().__init__(stocks, [("", _("Not known"))], *arguments, prefix="upload")
        self._stocks = {stock.type.key: stock for stock in stocks}

    def clean(self) -> None:
        given = self.cleaned_data
        if (stock := self._stocks.get(given.get("gpu", ""))) is None:
            return
        if given.get("node") and given["node"] not in (node.name for node in stock.nodes):
            self.add_error("node", _("That node has no GPU of this type."))
        for device in sorted(given["log"].devices)[:20] if "log" in given else ():
            words = {"device": device, "type": stock.type.title}
            if cards.contradicts(device, stock.type):
                message = _(
                    "The log was measured on %(device)s, not on %(type)s. Choose that GPU type. "
                    "If they are the same card, give the type that title in the site file."
                )
            elif cards.model_of(device) and not cards.models_of(stock.type):
                message = _(
                    "The log was measured on %(device)s, and the portal does not know which card %(type)s is. "
                    "Give the type a title in the site file, and upload it again."
                )
            else:
                continue
            self.add_error("log", message % words)
            return

    def clean_day(self) -> Any:
        if not 0 <= (timezone.localdate() - self.cleaned_data["day"]).days + 1 < 365:
            raise ValidationError(_("Give a day within the last year."))
        return self.cleaned_data["day"]

    def clean_log(self) -> parsing.Reading:
        if self.cleaned_data["log"].size > parsing.MAX_BYTES:
            raise ValidationError(_("The log is larger than 1 MB. Keep only the part with the results."))
        found = parsing.read(text.decode(self.cleaned_data["log"].read()))
        if not found.values:
            raise ValidationError(
                _("No result is in it. Give what the portal's suite, nbody, dcgmproftester or memtestG80 wrote.")
            )
        return found
