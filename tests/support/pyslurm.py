"""The pyslurm transport on the lab. libslurm needs the lab's munge and libraries, so its calls are made in there.

TEST_PYSLURM_PYTHON names a Python inside the lab that has httpx, and the pyslurm for the lab's Slurm.
"""

import os
import pickle
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from clusters import connections
from tests.support import ROOT
from tests.support.lab import SCRIPT

PYTHON = os.environ.get("TEST_PYSLURM_PYTHON", "")
# One process answers all of a run's calls, as a worker does, since libslurm keeps state from one to the next.
_ANSWER = """
import pickle, sys
sys.path.insert(0, sys.argv[1])
from schedulers.errors import SchedulerError
from schedulers.slurm.library import SlurmLibrary
backend = SlurmLibrary(None, poll_user="portal")
for line in sys.stdin:
    try:
        answer = getattr(backend, line.strip())()
    except SchedulerError as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
"""


@pytest.fixture(scope="session")
def call_in_lab(running_lab):
    with tempfile.TemporaryDirectory(dir=running_lab.root / "tmp") as folder:
        Path(folder).chmod(0o755)
        for package in (ROOT / "schedulers", ROOT / "client/gpu_portal_client"):
            shutil.copytree(package, Path(folder, package.name))
        command = [SCRIPT, "run", "-u", "portal", PYTHON, "-c", _ANSWER, f"/tmp/{Path(folder).name}"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

            def call(method):
                process.stdin.write(f"{method}\n".encode())
                process.stdin.flush()
                if isinstance(answer := pickle.load(process.stdout), Exception):
                    raise answer
                return answer

            yield call


@pytest.fixture
def pyslurm_site(lab, call_in_lab):
    site = lab.site("pyslurm")
    backend = connections.backend(site.clusters[0])
    backend.queue, backend.nodes = (lambda: call_in_lab("queue")), (lambda: call_in_lab("nodes"))
    return site
