"""Asks git which commit a folder is at."""

from contextlib import suppress
from pathlib import Path

# Jobs leave logs and results in their folder, so of the files that git does not track only programs count.
_CHANGES = (
    ("status", "--porcelain", "--untracked-files=no"),
    ("ls-files", "--others", "--exclude-standard", "--", ":/*.py", ":/*.sh"),
)


def version_of(folder: Path) -> dict[str, str | bool]:
    """Return the API's fields for the folder's commit, or none if it has none or there is no git."""
    import subprocess  # It is slow to load, and only one command needs it.

    def ask(*arguments: str) -> bytes:
        command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=10).stdout.strip()

    with suppress(OSError, subprocess.SubprocessError):
        commit = ask("rev-parse", "--verify", "HEAD").decode()
        return {"git_commit": commit, "git_is_clean": not any(ask(*question) for question in _CHANGES)}
    return {}
