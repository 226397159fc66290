"""What the back ends that run batch scripts have in common: how a script is read, and output in files."""

import shlex

from schedulers.backend import Backend
from schedulers.shell import Shell, files
from schedulers.slurm import prepare, render
from schedulers.slurm import script as scripts
from schedulers.types import JobRequest, Purpose


class BatchBackend(Backend):
    shell: Shell

    @staticmethod
    def describe(script: str, *, is_admin: bool) -> JobRequest:
        """Read the request, without cores and memory, which Slurm works out from many options and its own settings."""
        script = scripts.normalise(script)
        request = scripts.parse(script)
        prepare.refuse_unsupported_options(request)
        return JobRequest(
            script=script,
            name=request.text("job-name")[:200] or "sbatch",
            account=request.text("account"),
            partition=request.text("partition"),
            gpus=request.gpus,
            seconds=request.minutes and request.minutes * 60,
            total_minutes=request.total_minutes,
            mail_events=sorted(request.mail_events),
            purpose=Purpose.SESSION if render.SESSION in script else Purpose.NONE,
            is_sampled=render.SAMPLER in script,
        )

    def read_log(
        self, path: str, *, as_user: str, offset: int, length: int, follow: bool = False
    ) -> files.Chunk | None:
        return files.read(self.shell, path, as_user=as_user, offset=offset, length=length, follow=follow)

    def log_changed_at(self, path: str, *, as_user: str) -> int | None:
        seconds = self.shell.run(f"date -r {shlex.quote(path)} +%s", as_user=as_user).text.strip()
        return int(seconds) if seconds.isdecimal() else None
