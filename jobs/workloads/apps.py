from django.apps import AppConfig


class WorkloadsConfig(AppConfig):
    name = "jobs.workloads"

    def ready(self) -> None:
        from jobs import submission, without_shell
        from jobs.workloads import benchmarking, handling

        without_shell.use(handling)
        submission.requested.connect(benchmarking.adopt)
