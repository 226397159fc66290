import re

from django.conf import settings
from django.core.management import call_command
from django.test import Client

from accounts import tokens
from tests.support import ROOT
from workers.tasks import TASKS


def test_every_task_that_is_queued_by_name_exists():
    source = "".join(
        path.read_text()
        for app in settings.INSTALLED_APPS  # A library's app has no folder here.
        for path in (ROOT / app.partition(".")[0]).rglob("*.py")
    )
    assert {"submit_job"} < set(re.findall(r'enqueue\("(\w+)"', source)) <= set(TASKS)


def test_every_icon_in_a_template_is_in_the_sprite():
    text = "".join(path.read_text() for path in (ROOT / "templates").rglob("*.html"))
    used = set(re.findall(r'{% (?:icon|menu_link "\S+") "([\w-]+)"', text))
    assert {"house"} < used <= set(re.findall(r'id="([\w-]+)"', (ROOT / "static/vendor/icons.svg").read_text()))


def test_the_migrations_match_the_models(app, capsys):
    call_command("makemigrations", check=True, dry_run=True)
    assert "No changes" in capsys.readouterr().out


def test_a_sign_in_link_works_once(app):
    link, first, second = tokens.issue_link(app.user("alice")), Client(), Client()
    assert (first.get(link).url, first.get("/").status_code) == ("/", 200)
    assert (second.get(link).status_code, second.get("/").status_code) == (403, 302)
