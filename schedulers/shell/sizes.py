"""Has the login node report the sizes of a user's files whenever they change, through one command that stays open."""

import shlex
from collections.abc import Iterator, Sequence

from schedulers.shell import Shell

MISSING = -1

# While nothing changes this starts almost no process: each file's time is compared with a copy that a mark holds.
# Opening a file makes NFS ask its server. Times may be whole seconds, so a size is read again just after a change.
_SCRIPT = """
marks=$(mktemp -d) || exit
trap 'rm -r "$marks"' EXIT
for ((tick = 0; ; tick++)); do
    for i in "${!files[@]}"; do
        file=${files[i]} mark=$marks/$i
        [[ -f $file ]] && : <"$file"
        if [[ $file -nt $mark || $file -ot $mark ]]; then
            touch -r "$file" "$mark" || rm -f "$mark"
            again[i]=$((tick + 3))
        elif ((tick % 150 && tick != again[i])); then
            continue
        fi
        [[ -f $file ]] && size=$(wc -c <"$file") || size=-1
        [[ $size == "${sizes[i]}" ]] || echo "$i" $size
        sizes[i]=$size
    done 2>/dev/null
    read -r -t 0.4 || (($? > 128)) || exit
done
"""


def follow(shell: Shell, paths: Sequence[str], *, as_user: str) -> Iterator[dict[str, int]]:
    """Yield the sizes that are known, about twice a second, until the connection ends or the caller closes this."""
    sizes: dict[str, int] = {}
    by_index, rest = {str(index).encode(): path for index, path in enumerate(paths)}, b""
    with shell.hold(f"files=({shlex.join(paths)}){_SCRIPT}", as_user=as_user) as output:
        for data in output:
            *lines, rest = (rest[-100:] + data).split(b"\n")
            for index, _space, size in (line.partition(b" ") for line in lines):
                if index in by_index and size.removeprefix(b"-").isdigit():
                    sizes[by_index[index]] = int(size[:20])
            yield sizes
