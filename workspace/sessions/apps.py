from django.apps import AppConfig


class SessionsConfig(AppConfig):
    name = "workspace.sessions"
    label = "interactive"  # Its tables have this prefix, and Django's sign-ins use the label "sessions".
