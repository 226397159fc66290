import atexit
import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

for name in [name for name in os.environ if name.startswith("PORTAL_")]:
    del os.environ[name]
os.environ["PORTAL_DATA_DIR"] = folder = tempfile.mkdtemp(prefix="gpu-portal-tests-")
atexit.register(shutil.rmtree, folder, ignore_errors=True)

from portal import environment  # noqa: E402
from portal.settings import *  # noqa: E402, F403
from portal.settings import DATABASES  # noqa: E402

if os.environ.get("TEST_DATABASE") == "postgresql":  # A fixture starts the server and fills in its port.
    with mock.patch.dict(os.environ, PORTAL_DATABASE_URL="postgresql://portal@127.0.0.1/portal"):
        DATABASES["default"] = environment.database(Path(folder))
    del DATABASES["default"]["OPTIONS"]["pool"]  # Tests' own threads would never give their connections back.
else:
    DATABASES["default"]["TEST"] = {"NAME": f"{folder}/test.sqlite3"}  # A file, so that threads share it.
    DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
# The tables are made from the models. test_backups.py shows that the migrations make the same.
DATABASES["default"].setdefault("TEST", {})["MIGRATE"] = False
WHITENOISE_AUTOREFRESH = True  # Or each test client would begin by listing every static file.
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
