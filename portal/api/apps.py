from django.apps import AppConfig
from django.db.models.signals import post_save


class ApiConfig(AppConfig):
    name = "portal.api"

    def ready(self) -> None:
        from jobs.webhooks import sending as webhooks

        post_save.connect(webhooks.note_event, sender="jobs.JobEvent")
