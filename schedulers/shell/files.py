"""Reads what a user can read, as that user. None of it costs the scheduler anything."""

import shlex
from dataclasses import dataclass

from schedulers.errors import Refused, Unavailable
from schedulers.shell import Shell

_MISSING, _UNREADABLE = 44, 45


@dataclass(frozen=True)
class Chunk:
    data: bytes
    start: int
    size: int  # This is the size of the whole file.

    @property
    def end(self) -> int:
        return self.start + len(self.data)


@dataclass(frozen=True)
class Identity:
    home: str
    groups: list[str]


def read(shell: Shell, path: str, *, as_user: str, offset: int, length: int, follow: bool = False) -> Chunk | None:
    """Return up to `length` bytes from `offset`, or None if there is no such file.

    With `follow`, a reader who has fallen further behind than `length`, or whose file has shrunk, gets its end.
    """
    command = f"""
        file={shlex.quote(path)} start={offset:d} length={length:d}
        [[ -f $file ]] || exit {_MISSING}
        size=$(($(wc -c <"$file" || echo -1))); ((size >= 0)) || exit {_UNREADABLE}
        (({follow:d} && (start > size || size - start > length))) && start=$((size > length ? size - length : 0))
        echo "$start $size"
        ((size - start < length)) && length=$((size - start))
        ((length <= 0)) || tail -c "+$((start + 1))" <"$file" | head -c "$length"
    """
    result = shell.run(command, as_user=as_user)
    if result.status == _MISSING:
        return None
    if result.status == _UNREADABLE:
        raise Refused(f"{as_user} has no permission to read {path}.")
    if result.status:
        raise Unavailable(f"{path} could not be read: {result.stderr}")
    header, _, data = result.stdout.partition(b"\n")
    start, size = map(int, header.split())
    return Chunk(data, start, size)


def identity(shell: Shell, *, as_user: str) -> Identity:
    # A group with no name makes `id` fail, though it still prints the others.
    home, _, groups = shell.run('echo "$HOME"; id -Gn', as_user=as_user).text.partition("\n")
    return Identity(home, groups.split())
