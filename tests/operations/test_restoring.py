"""A backup gives away no secret, and a restore gives back nothing that was taken since."""

import io
import re
import subprocess
from datetime import timedelta

from allauth.mfa.models import Authenticator
from django.apps import apps
from django.contrib.sessions.models import Session as SignIn
from django.utils import timezone

from accounts import administering, keys, linking, tokens
from accounts.models import ApiToken, User
from courses.models import Course
from jobs.webhooks.models import Webhook
from operations import backups, restoring
from operations.personal import erasing
from operations.sealing import SECRETS
from tests.operations.someone import SECRET, someone
from tests.operations.test_backups import RELEASES, backup, tables
from tests.support import ROOT
from tests.support.people import member, person
from workspace.sessions.models import Session


def restore(data, **options):
    warnings = []
    restoring.restore(io.BytesIO(data), replace=True, warn=warnings.append, **options)
    return " ".join(warnings)


def stored_secrets():
    places = ((Authenticator, "data"), (Webhook, "secret"), (Session, "report"), (Course, "join_secret"))
    return [value for model, column in places for value in model.objects.order_by("pk").values_list(column, flat=True)]


def test_secrets_are_sealed_and_come_back_only_with_the_key(app, settings):
    user = someone(app, "quixote")
    Course.objects.update(join_secret=SECRET)
    browser, link, before = app.browser(user), tokens.issue_link(user), stored_secrets()
    data = backup()
    text = str(tables(data))
    assert SECRET not in text
    assert browser.session.session_key not in text

    assert restore(data) == ""
    assert stored_secrets() == before
    assert browser.get("/").status_code == 302
    assert tokens.use_link(link.split("/")[-2]) is None

    settings.SECRET_KEY = "another key"
    assert "1 of second factors" in restore(data, as_it_was=True)
    assert SECRET not in str(stored_secrets())
    assert Authenticator.objects.filter(user=user).exists()


def test_every_column_that_is_named_like_a_secret_is_sealed_or_left_out(app):
    columns = {(model._meta.db_table, field.attname) for model in apps.get_models() for field in model._meta.fields}
    assert set(SECRETS) <= columns
    assert set(backups.LEFT_OUT) <= {table for table, _column in columns}
    named = {(table, column) for table, column in columns if re.search("secret|token", column)}
    never_filled = ("socialaccount_socialapp", "socialaccount_socialtoken")
    assert {place for place in named - set(SECRETS) if place[0] not in (*backups.LEFT_OUT, *never_filled)} == set()


def test_a_restore_gives_back_nothing_that_was_taken_since(app, new_key):
    admin, erased = person(role="admin"), someone(app, "quixote")
    suspended, lessened, untouched = member(app), member(app, person(role="admin")), member(app)
    linking.link_by_command(mislinked := person(), "another")
    for user in (suspended, lessened, untouched):
        keys.add(user, new_key().public)
        tokens.issue_token(user)
    data = backup()
    for user in (erased, suspended):
        administering.suspend(user, "A test.", by=admin)
    administering.set_role(lessened, "student", by=admin)
    administering.set_role(untouched, "admin", by=admin)
    administering.end_grant(lessened.grants.get(), by=admin)
    administering.unlink_account(mislinked, by=admin)
    keys.remove(lessened.keys.get(), by=admin)
    tokens.revoke_token(ApiToken.objects.get(user=lessened))
    app.work()
    erasing.erase(erased, by=admin)

    for _attempt in range(2):
        assert "loss of access: 4" in restore(data)
        assert "quixote" not in str(tables(backup())).lower()
        assert list(User.objects.filter(is_active=False).order_by("pk")) == [erased, suspended]
        assert User.objects.get(pk=lessened.pk).role == User.objects.get(pk=untouched.pk).role == "student"
        assert User.objects.get(pk=mislinked.pk).cluster_username == ""
        assert not lessened.grants.active().exists()
        assert (lessened.keys.count(), untouched.keys.count()) == (0, 1)
        assert [token.user for token in ApiToken.objects.all()] == [untouched]
    assert restore(data, as_it_was=True) == ""
    assert not User.objects.filter(is_active=False).exists()


def test_what_happened_in_another_portal_touches_nobody_with_the_same_id(app):
    admin = person(role="admin")
    for number in range(1, 4):
        stranger = User.objects.filter(pk=number).first() or User.objects.create(pk=number, username=f"u-{number}")
        if stranger != admin:
            administering.suspend(stranger, "A test.", by=admin)
    assert restore(RELEASES[0].read_bytes()) == ""
    assert User.objects.filter(pk__lte=3, is_active=True).count() == 3
    assert SignIn.objects.exists()
    assert not SignIn.objects.filter(expire_date__gt=timezone.now() - timedelta(days=3650)).exists()
    assert SECRET in str(stored_secrets())


def test_files_made_by_the_shell_are_private(portal):
    portal.last_line("link", "ada", "--create")
    for arguments in (["backup", "-"], ["export", "ada"]):
        (path := portal.folder / arguments[0]).touch()
        path.chmod(0o644)
        with path.open("wb") as file:
            subprocess.run([*portal.program, *arguments], env=portal.env, stdout=file, check=True)
        assert path.stat().st_mode & 0o777 == 0o600
    (portal.folder / "data/portal.sqlite3").unlink()
    assert "Repeat any such act" in portal.command("restore", "backup").stderr


def test_the_manuals_commands_make_private_files_from_a_container(tmp_path):
    """What a container prints comes through a pipe, so only the shell can set the file's mode."""
    manual = "\n".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    commands = re.findall(r"(?m)(?:^|`)([^`\n#]*gpu-portal (?:backup|export) [^`\n#]*>[^`\n#]*)", manual)
    for command in commands:
        stand_ins = "docker() { echo data; }; gpu-portal() { docker; }"
        subprocess.run(["bash", "-c", f"umask 022; {stand_ins}; {command}"], cwd=tmp_path, check=True)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert modes == dict.fromkeys(["portal.zip", "before.zip", "person.json"], 0o600)
