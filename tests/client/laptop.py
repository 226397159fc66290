import json
import os
import subprocess
import sys
from pathlib import Path

PROGRAM = Path(sys.executable).with_name("gpu-portal")


class Laptop:
    """The real command, with a home of its own and none of the server's variables."""

    def __init__(self, home, program=PROGRAM):
        self.home, self.folder, self.program = home, home / "project", program
        self.folder.mkdir(parents=True)
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}

    def write(self, files):
        for name, content in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    def start(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = ["env", "--default-signal=INT", self.program, *arguments]  # A test run in the background ignores it.
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes)

    def __call__(self, *arguments, status=0, stdin=""):
        return self.finish(self.start(*arguments), status, stdin)

    def finish(self, process, status=0, stdin=""):
        try:
            stdout, stderr = process.communicate(stdin, timeout=120)
        finally:
            process.kill()
        assert (process.returncode, "Traceback" in stderr) == (status, False), stdout + stderr
        return subprocess.CompletedProcess(process.args, status, stdout, stderr)

    def json(self, command, *arguments, **options):
        return json.loads(self(command, "--json", *arguments, **options).stdout)

    def log_in(self, portal, username="alice"):
        return self("login", portal.url, stdin=portal.last_line("token", username, "--create") + "\n")
