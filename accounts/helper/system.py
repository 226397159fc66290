"""Every verb uses these to check its input, run the system's own programs and report errors."""

from __future__ import annotations

import re
import subprocess

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Failure(Exception):
    code = "failed"


class Taken(Failure):
    """The name stands for someone other than the person whom the portal means."""

    code = "taken"


def checked(value: object, pattern: str, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
        raise Failure(f"{str(value)[:80]!r} is not a valid {what}.")
    return value


def run(*command: str) -> str:
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env={"PATH": PATH, "LC_ALL": "C.UTF-8"},
            timeout=40,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Failure(f"{command[0]} could not be run: {error}") from error
    if result.returncode:
        raise Failure(f"{command[0]} failed: {' '.join((result.stderr + result.stdout).split())[:500]}")
    return result.stdout
