from django.apps import AppConfig


class WorkloadsConfig(AppConfig):
    name = "workloads"

    def ready(self) -> None:
        from jobs import without_shell
        from workloads import handling

        without_shell.use(handling)
