import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.speed.comparing import CHECKOUT, RELEASE, RELEASE_COMMIT
from tests.support import ROOT, need
from tests.support.campus import temporary_campus
from tests.support.running import Portal


@pytest.fixture(scope="session")
def pythons(tmp_path_factory):
    """Return the Python of each side. The release comes from git's history, with the libraries that it locked."""
    need("a package index")
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE_COMMIT], cwd=ROOT, capture_output=True)
    need(f"commit {RELEASE_COMMIT}, which a shallow clone lacks", archive.returncode == 0)
    (source := folder / "source").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile", "--no-deps"]
    subprocess.run([*pip, "--require-hashes", "-r", source / "requirements/run.txt"], check=True)
    subprocess.run([*pip, "--no-build-isolation", source], check=True)
    return {RELEASE: str(python), CHECKOUT: sys.executable}


@pytest.fixture
def campus_of(pythons, tmp_path_factory):
    """Give a side a campus of its own, with nothing stored and nothing started."""

    @contextmanager
    def make(side):
        portal = Portal(tmp_path_factory.mktemp(side))
        portal.program[0] = pythons[side]
        with temporary_campus(portal) as campus:
            yield campus
        assert side == RELEASE or "Traceback" not in portal.log.read_text(), f"See {portal.log}"

    return make
