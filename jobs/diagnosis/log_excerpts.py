"""Fetches the start and the end of many logs in one command, as their owner."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from jobs.diagnosis import engine
from schedulers.errors import Unavailable
from schedulers.shell import Shell

# NUL separates the fields, so it is taken out of the logs. The engine would drop it anyway.
_COMMAND = """for file in {paths}; do
    if [[ -f $file && -r $file ]]; then
        printf '%s\\0' "$(date -r "$file" +%s)"
        if (($(wc -c <"$file") <= {head} + {tail})); then
            head -c $(({head} + {tail})) <"$file" | LC_ALL=C tr -d '\\0'; printf '\\0\\0'
        else
            head -c {head} <"$file" | LC_ALL=C tr -d '\\0'; printf '\\0'
            tail -c {tail} <"$file" | head -c {tail} | LC_ALL=C tr -d '\\0'; printf '\\0'
        fi
    else printf '\\0\\0\\0'; fi
done"""


@dataclass(frozen=True)
class Excerpt:
    data: bytes
    modified: int


def excerpts(shell: Shell, paths: Sequence[str], *, as_user: str, bytes_each: int) -> dict[str, Excerpt]:
    """Return an excerpt of each file that can be read."""
    head = bytes_each * engine.HEAD_BYTES // (engine.HEAD_BYTES + engine.TAIL_BYTES)
    result = shell.run(_COMMAND.format(paths=shlex.join(paths), head=head, tail=bytes_each - head), as_user=as_user)
    fields = result.stdout.split(b"\0")
    if result.status or len(fields) != 3 * len(paths) + 1:
        raise Unavailable(f"The job's output could not be read: {result.stderr}")
    return {
        path: Excerpt(engine.join_ends(start, end) if end else start, int(modified))
        for path, modified, start, end in zip(paths, fields[:-1:3], fields[1::3], fields[2::3], strict=True)
        if modified.isdigit()
    }
