"""The logo, the colour and the texts that admins set on a page."""

import hashlib
import io
import itertools
import re
from zipfile import ZipFile

from django.test import Client

from accounts import applying, people
from accounts.models import AuditEvent
from accounts.saml import key_pair
from clusters.look import palette
from clusters.look.models import Look
from operations import backups, restoring
from tests.support import ROOT
from tests.support.forms import Form
from tests.support.people import configure, member, person

PICTURE = (ROOT / "docs/pictures/nodes.png").read_bytes()


def save(browser, **typed):
    return Form(browser, "/look/", "Save").send(**typed)


def test_the_site_file_gives_the_texts_until_an_admin_changes_them(app):
    configure(app, access={"policy": "Be kind.\nShare."}, help={"faq": [{"question": "Scratch?", "answer": "Yes.\n"}]})
    ada, admin = member(app), app.browser(person(role="admin"))
    assert applying.policy_version() == hashlib.sha256(b"Be kind. Share.").hexdigest()

    save(admin, welcome="Hello <b>all</b>", policy="Be kind.\r\nShare.")
    assert (Look.current().policy, Look.current().faq) == ("", None)
    for page in (Client().get("/accounts/login/"), admin.get("/")):
        assert "Hello &lt;b&gt;all&lt;/b&gt;" in page.text
    save(admin, policy="Be kind.\n\nShare.")
    assert applying.has_accepted_policy(ada)

    save(admin, policy="No mining.")
    assert applying.obstacle(ada) == "Accept the usage policy before you ask for access."
    assert people.clusters_for(ada) == [app.cluster]
    assert "No mining." in app.browser(ada).get("/access/policy/").text
    assert AuditEvent.objects.get(action="policy.changed").detail.endswith(": No mining.")
    save(admin, policy="")
    assert applying.has_accepted_policy(ada)

    assert "Give both" in save(admin, **{"faq-1-question": "VPN?"}).text
    save(admin, **{"faq-0-question": "", "faq-0-answer": "", "faq-1-question": "VPN?", "faq-1-answer": "<i>No</i>"})
    shown = admin.get("/help/").text
    assert "&lt;i&gt;No" in shown
    assert "Scratch?" not in shown
    save(admin, default_faq="on")
    assert "Scratch?" in admin.get("/help/").text


def test_saving_the_general_policy_asks_nobody_to_accept_it_again(app):
    ada = person()
    save(app.browser(person(role="admin")), policy=" ".join(applying.policy_text().split()))
    assert applying.has_accepted_policy(ada)


def test_only_a_picture_is_a_logo_and_a_backup_holds_it_and_the_saml_key(app):
    admin = app.browser(person(role="admin"))
    refused = {
        b"<html><script>alert(1)</script></html>": "not a whole PNG",
        b'<!DOCTYPE svg [<!ENTITY a "b">]><svg xmlns="http://www.w3.org/2000/svg">&a;</svg>': "not a whole PNG",
        PICTURE[:2000]: "not a whole PNG",
        PICTURE + bytes(600_000): "over 500 KB",
    }
    for content, words in refused.items():
        assert words in save(admin, logo=("logo.png", content)).text
    assert "six hexadecimal digits" in save(admin, colour="red; } body { display: none").text
    assert not AuditEvent.objects.filter(action="look.changed").exists()

    save(admin, logo=("logo.html", PICTURE), colour="F80")
    save(admin, welcome="The logo stays.")
    assert [event.detail for event in AuditEvent.objects.filter(action="look.changed")] == ["welcome", "colour, logo"]
    keys = key_pair.load()
    backups.write(backup := io.BytesIO())
    assert b"PRIVATE KEY" not in ZipFile(backup).read("saml_keys_keypair.jsonl")
    save(admin, remove_logo="on", colour="")
    assert "/look/" not in Client().get("/accounts/login/").text

    restoring.restore(backup, replace=True)
    assert key_pair.load() == keys
    sheet, logo = map(Client().get, re.findall(r'"(/look/[^"]+)"', Client().get("/accounts/login/").text))
    assert (logo.content, logo["Content-Type"]) == (PICTURE, "image/png")
    assert logo["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
    assert sheet.text == palette.style_sheet("#ff8800")


def contrast(*colours):
    def luminance(colour):
        parts = [part / 255 for part in bytes.fromhex(colour[1:] if len(colour) == 7 else colour[1:] * 2)]
        linear = [part / 12.92 if part <= 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
        return sum(part * weight for part, weight in zip(linear, (0.2126, 0.7152, 0.0722), strict=True))

    darker, lighter = sorted(map(luminance, colours))
    return (lighter + 0.05) / (darker + 0.05)


def test_every_colour_keeps_aa_contrast_with_the_style_sheets_own_colours():
    pattern = r"--([\w-]+): light-dark\((#\w+), (#\w+)\)"
    base = (ROOT / "static/css/base.css").read_text()
    pairs = [("accent", other) for other in ("page", "surface", "sunken", "accent-soft", "on-accent")]
    pairs += [("text", "accent-soft"), ("muted", "accent-soft")]
    for parts in itertools.product(range(0, 256, 51), repeat=3):
        colour = f"#{bytes(parts).hex()}"
        tokens = {name: values for name, *values in re.findall(pattern, base + palette.style_sheet(colour))}
        for (one, other), theme in itertools.product(pairs, (0, 1)):
            assert contrast(tokens[one][theme], tokens[other][theme]) >= 4.5, (colour, one, other, theme)
    assert palette.accents("#8c1515", palette.LIGHT)[0] == "#8c1515"
