"""Form fields whose text ends up in a script."""

import posixpath
import re
import unicodedata
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

CODE = {"spellcheck": "false", "autocapitalize": "off", "autocomplete": "off", "class": "code-input"}


class LineField(forms.CharField):
    def __init__(self, *, placeholder: str = "", max_length: int = 500, required: bool = False, **options: Any) -> None:
        widget = forms.TextInput({"spellcheck": "false", "autocapitalize": "off", "placeholder": placeholder})
        super().__init__(max_length=max_length, required=required, widget=widget, **options)

    def validate(self, value: str) -> None:
        super().validate(value)
        if any(unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") for char in value):
            raise ValidationError(_("Keep this on one line, with no tabs or other control characters."))


class PathField(LineField):
    def validate(self, value: str) -> None:
        super().validate(value)
        if re.search(r"\$[A-Za-z_{]", value):
            raise ValidationError(_("Variables are not filled in here. Write ~ for your home folder."))
        if "\\" in value:
            raise ValidationError(_("Paths on the cluster use forward slashes, as in project/data."))
        if value.startswith("~") and value[:2] not in ("~", "~/"):
            raise ValidationError(_("Write ~/ for your own home folder, or the full path for another's."))


def under_home(path: str, home: str) -> str:
    """Slurm does not expand ~. Until `home` is known the path stays relative, and the portal submits from there."""
    inside = path[1:].lstrip("/") if path.startswith("~") else path
    return posixpath.join(home, inside) if inside else home
