from django.apps import AppConfig
from django.conf import settings

from core import dispatch


class WorkersConfig(AppConfig):
    name = "workers"

    def ready(self) -> None:
        if settings.BROKER_URL:
            from workers import celery

            dispatch.use(celery.send)
