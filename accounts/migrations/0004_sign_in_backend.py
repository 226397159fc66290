"""A sign-in names the class that checked it. Those of 0.1.0 name one that is gone, and would otherwise end."""

from typing import Any

from django.contrib.auth import BACKEND_SESSION_KEY
from django.contrib.sessions.backends.db import SessionStore
from django.db import migrations
from django.utils import timezone


def rename_backend(apps: Any, _editor: Any) -> None:
    store = SessionStore()
    for session in apps.get_model("sessions", "Session").objects.filter(expire_date__gt=timezone.now()).iterator():
        values = store.decode(session.session_data)
        if values.get(BACKEND_SESSION_KEY) == "accounts.signed_in.Backend":
            values[BACKEND_SESSION_KEY] = "allauth.account.auth_backends.AuthenticationBackend"
            session.session_data = store.encode(values)
            session.save(update_fields=["session_data"])


class Migration(migrations.Migration):
    dependencies = [("accounts", "0003_links_and_withdrawals"), ("sessions", "0001_initial")]
    operations = [migrations.RunPython(rename_backend, migrations.RunPython.noop)]
