"""Writes tests/data/releases/VERSION.zip, a backup of sample data. Run it as the last step of a release:

.venv/bin/python -m tests.operations.store_release
"""

import os
from importlib.metadata import version

import django
from django.conf import settings
from django.core.management import call_command


def main():
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"  # An empty folder, and so an empty database.
    os.environ.pop("TEST_DATABASE", None)
    django.setup()
    call_command("migrate", verbosity=0)

    from core import dispatch
    from operations import backups
    from portal.demo import filling
    from tests.operations.someone import someone
    from tests.support import DATA
    from tests.support.app import App

    app = App(settings)
    app.use(settings.SITE)
    dispatch.run_in_process = app.receive
    path = DATA / f"releases/{version('gpu-portal')}.zip"
    path.parent.mkdir(exist_ok=True)
    try:
        someone(app, "sample")
        filling.fill("trial")
        with path.open("wb") as file:
            manifest = backups.write(file)
    finally:
        for folder in settings.DATA_DIR.glob("trial/jobs/*"):
            (folder / "cancel").touch()
    print(f"Wrote {path}. Empty tables:", *(name for name, table in manifest.tables.items() if not table.rows))


if __name__ == "__main__":
    main()
