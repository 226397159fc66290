"""Defines the form fields whose text ends up in a script."""

import json
import posixpath
import re
import unicodedata
from contextlib import suppress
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


class _EditorWidget(forms.Textarea):
    """A browser turns every line end in a form into CRLF, so the editor also sends and gets its text as JSON."""

    def get_context(self, name: str, value: Any, attrs: dict[str, Any] | None) -> dict[str, Any]:
        exact = {"data-exact": json.dumps(value)} if value and "\r" in value else {}
        return super().get_context(name, value, (attrs or {}) | exact)

    def value_from_datadict(self, data: Any, files: Any, name: str) -> str:
        with suppress(KeyError, ValueError, RecursionError):
            if isinstance(text := json.loads(data[f"{name}_exact"]), str):
                return text.encode(errors="replace").decode()
        return str(data.get(name, "")).replace("\r\n", "\n")


class EditorField(forms.CharField):
    def __init__(self, *, attrs: dict[str, str], **options: Any) -> None:
        widget = _EditorWidget(CODE | {"rows": 18, "wrap": "off", "data-editor": True} | attrs)
        super().__init__(strip=False, widget=widget, **options)


def editor_data(name: str, text: str) -> dict[str, str]:
    """Return the form data that puts `text` into an EditorField."""
    return {f"{name}_exact": json.dumps(text)}


def under_home(path: str, home: str) -> str:
    """Expand ~, as Slurm does not. Until `home` is known the path stays relative, and the portal submits from home."""
    inside = path[1:].lstrip("/") if path.startswith("~") else path
    return posixpath.join(home, inside) if inside else home
