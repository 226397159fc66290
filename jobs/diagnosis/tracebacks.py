"""Finds Python's tracebacks in a log, and tells those that ended a program from those that it only printed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

FRAME = re.compile(r'\s*File "(.+)", line \d+(?:, in (\S+))?')
CHAINED = re.compile(r"During handling of the above|The above exception was the direct")
_ERROR = re.compile(r"[A-Za-z_][\w.]*(?::|$)")


@dataclass(frozen=True)
class Traceback:
    end: int  # This is the index of the line that names the error.
    is_uncaught: bool  # It reaches up to the script's top level.
    is_handled: bool  # A library caught it while it was being imported.


def find(lines: list[str]) -> Iterator[Traceback]:
    first: re.Match[str] | None = None
    for index, line in enumerate(lines):
        if line.startswith(" "):
            first = first or FRAME.match(line)
        elif first and line:
            if _ERROR.match(line):
                path, function = first.groups()
                is_top, is_library = function in ("<module>", "_run_module_as_main"), "-packages/" in path
                is_chained = any(map(CHAINED.search, lines[index + 1 : index + 8]))
                is_probe = path in ("<string>", "<stdin>")  # Scripts try an import this way, and go on without it.
                yield Traceback(
                    index, is_top and not (is_library or is_probe), is_top and is_library and not is_chained
                )
            first = None
