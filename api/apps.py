from django.apps import AppConfig
from django.db.models.signals import post_save


class ApiConfig(AppConfig):
    name = "api"

    def ready(self) -> None:
        from api import webhooks

        post_save.connect(webhooks.note_event, sender="jobs.JobEvent")
