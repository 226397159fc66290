"""Reads a page's forms and sends them as a browser would."""

import re
from urllib.parse import urljoin

from django.core.files.uploadedfile import SimpleUploadedFile
from lxml import html

ONE_LINE = ".//input[not(@type) or @type='text' or @type='number' or @type='email' or @type='url' or @type='date']"


class Form:
    """The POST form of the page at `url` that has a button with this label."""

    def __init__(self, client, url, label, page=None):
        page = page or client.get(url, follow=True)
        assert page.status_code in (200, 422), (url, page.status_code)
        self._client, self._url, self._tree = client, url, html.document_fromstring(page.text)
        buttons = [
            each for each in self._tree.iter("button") if _label(each) == label and self._form_of(each) is not None
        ]
        assert buttons, f"{url} has no button “{label}”, only {[_label(each) for each in self._tree.iter('button')]}"
        self._button, self._form = buttons[0], self._form_of(buttons[0])
        self.key = "".join(self._form.xpath(".//input[@name='_once']/@value"))

    def _form_of(self, button):
        forms = self._tree.xpath("//form[@id=$id]", id=button.get("form", "")) or button.xpath("ancestor::form")
        return forms[0] if forms and forms[0].method == "POST" and button.get("type") != "button" else None

    def send(self, **typed):
        fields = {}
        for name, value in self._form.form_values():
            fields.setdefault(name, []).append(value.removeprefix("\n"))
        if name := self._button.get("name"):
            fields[name] = self._button.get("value", "")
        fields |= {name: SimpleUploadedFile(*each) if type(each) is tuple else each for name, each in typed.items()}
        address = urljoin(self._url, self._button.get("formaction") or self._form.get("action", ""))
        return self._client.post(address, fields, headers={"Referer": f"http://testserver{self._url}"})

    @property
    def choice_on_enter(self):
        """The label of the button that Enter presses, where there is a field for it and more than one choice."""
        buttons = [each for each in self._tree.iter("button") if self._form_of(each) is self._form]
        if len(buttons) > 1 and self._form.xpath(ONE_LINE) and buttons[0].get("disabled") is None:
            return _label(buttons[0]) or f"hidden {buttons[0].get('name', 'submit')}"
        return None


def _label(button):
    return re.sub(r"\s+", " ", button.text_content()).strip()
