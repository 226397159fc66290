"""Searches the middle of a long log for the lines around errors, with a fixed amount of memory and output.

It is a shell pipeline, so that it can run where the log lies. grep is also many times faster than Python at this.
"""

import shlex
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress

FOUND_BYTES = 64 * 1024
SEARCHED_BYTES = 2**30
_PIECE_BYTES = 2**20
# These are narrow, so that a metric such as "Test Error: 0.1" or "mean_squared_error: 2" crowds nothing out.
_CLUES = (
    r'File ".*", line [0-9]|[a-zA-Z](Error|Exception)(:|$)|: (fatal )?error[: ]|: line [0-9]+: |slurmstepd'
    r"|Segmentation fault|core dumped|out of memory|No space left|uota exceeded|NCCL WARN|terminate called|^Killed"
    r"|^\[keep going\]"
)


def pipeline(most_bytes: int) -> str:
    """Return a filter that keeps the first and the last of what it finds. ulimit stops grep on an endless line."""
    half = most_bytes // 2
    return (
        "(export LC_ALL=C; ulimit -v 262144; "
        rf"nice tr '\r\0' '\n\n' | nice grep -a -E -B 2 -A 6 -e {shlex.quote(_CLUES)} | cut -b 1-2000 "
        f"| {{ head -c {half}; tail -c {half}; }}) 2>/dev/null"
    )


def search(read: Callable[[int, int], bytes], start: int, end: int) -> bytes:
    """Run the filter on this machine. `read` takes an offset and a length."""
    end = min(end, start + SEARCHED_BYTES)
    with tempfile.TemporaryFile() as found:
        command = ["bash", "--norc", "-c", pipeline(FOUND_BYTES)]
        with suppress(BrokenPipeError), subprocess.Popen(command, stdin=subprocess.PIPE, stdout=found) as process:
            assert process.stdin
            for offset in range(start, end, _PIECE_BYTES):
                process.stdin.write(read(offset, min(_PIECE_BYTES, end - offset)))
        found.seek(0)
        return found.read()
