from django.apps import AppConfig


class CoursesConfig(AppConfig):
    name = "courses"

    def ready(self) -> None:
        from courses import budgets
        from jobs import submission

        submission.requested.connect(budgets.guard)
