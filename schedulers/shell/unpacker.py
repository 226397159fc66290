"""Unpacks a zip or tar archive into a new folder. It is sent to the login node, and runs there on Python 3.6 or later.

Arguments: the archive, the folder to make, and the most bytes and entries to allow.
"""

import contextlib
import os
import resource
import shutil
import signal
import stat
import sys
import tarfile
import tempfile
import zipfile
from typing import IO, Iterator, List, NamedTuple, Optional, Tuple

MOST_MEMORY = 2**30


class Member(NamedTuple):
    name: str
    kind: str  # file, folder, link or copy (a hard link)
    mode: int
    content: Optional[IO[bytes]]
    target: str


class Unsafe(Exception):
    pass


def members(path: str) -> Iterator[Member]:
    if tarfile.is_tarfile(path):
        with tarfile.open(path, "r|*") as tar:
            for entry in tar:
                kinds = {"file": entry.isreg(), "folder": entry.isdir(), "link": entry.issym(), "copy": entry.islnk()}
                kind = next((name for name, fits in kinds.items() if fits), None)
                if kind is None:
                    raise Unsafe(f"{entry.name} is a device or a pipe")
                yield Member(
                    entry.name, kind, entry.mode, tar.extractfile(entry) if entry.isreg() else None, entry.linkname
                )
        return
    with zipfile.ZipFile(path) as archive:
        for info in archive.infolist():
            name, mode = zip_name(info), info.external_attr >> 16
            with archive.open(info) as content:
                if stat.S_ISLNK(mode):
                    yield Member(name, "link", mode, None, os.fsdecode(content.read(4096)))
                else:
                    yield Member(name, "folder" if name.endswith("/") else "file", mode, content, "")


def zip_name(info: zipfile.ZipInfo) -> str:
    """Return the entry's name. macOS writes UTF-8 without saying so, and some Windows tools write backslashes."""
    name = info.filename.replace("\\", "/")
    try:
        return name if info.flag_bits & 0x800 else name.encode("cp437").decode("utf-8")
    except UnicodeError:
        return name


def inside(root: str, name: str) -> str:
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or len(parts) > 100:
        raise Unsafe(f"{name} would land outside the folder")
    return os.path.join(root, *parts)


def unpack(path: str, root: str, most_bytes: int, most_entries: int) -> None:
    links: List[Tuple[str, Member]] = []
    written = 0
    for count, member in enumerate(members(path)):
        if count >= most_entries:
            raise Unsafe(f"it has more than {most_entries} entries. Unpack it in a job")
        place = inside(root, member.name)
        if member.name.startswith("__MACOSX/"):
            continue
        os.makedirs(place if member.kind == "folder" else os.path.dirname(place), exist_ok=True)
        if member.kind == "link":  # Made last, so that nothing is ever written through one.
            links.append((place, member))
        elif member.kind == "copy":
            os.link(inside(root, member.target), place)
        elif member.kind == "file" and member.content:
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
            with open(os.open(place, flags, 0o777 if member.mode & 0o100 else 0o666), "wb") as file:
                piece = member.content.read(2**20)
                while piece:
                    written += file.write(piece)
                    if written > most_bytes:
                        raise Unsafe(f"it holds more than {most_bytes / 2**30:g} GB. Unpack it in a job")
                    piece = member.content.read(2**20)
    for place, member in links:  # Its folder was made above, so it is a real one.
        os.symlink(member.target, place)
    # A venv has a link to the system's Python, so such links are dropped, not refused. Dropping one can move another.
    left_out: List[str] = []
    for _round in range(10):
        outside = [(place, link) for place, link in links if os.path.islink(place) and leads_out(root, place, link)]
        if not outside:
            break
        for place, member in outside:
            os.remove(place)
            left_out.append(f"{member.name} -> {member.target}\n")
    else:
        raise Unsafe("its links lead outside the folder")
    if left_out:
        with open(os.path.join(root, "links-left-out.txt"), "xb") as note:
            note.write(os.fsencode("".join(left_out)))


def leads_out(root: str, place: str, link: Member) -> bool:
    return link.target.startswith("/") or os.path.commonpath([os.path.realpath(place), root]) != root


def main(path: str, target: str, most_bytes: str, most_entries: str) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("it takes too long for the login node. Unpack it in a job"))
    allowed = resource.getrlimit(resource.RLIMIT_AS)[0]
    if not 0 <= allowed <= MOST_MEMORY:  # A few kilobytes of bzip2, or a tar's header, can fill a shared node's memory.
        with contextlib.suppress(ValueError):  # macOS, where a trial may run, takes no such limit.
            resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    work = os.path.realpath(tempfile.mkdtemp(prefix=".unpacking-", dir=os.path.dirname(target)))
    root = os.path.join(work, os.urandom(8).hex())  # A link cannot name it, and so find a way out and back in.
    try:
        os.mkdir(root)
        unpack(path, root, int(most_bytes), int(most_entries))
        names = os.listdir(root)
        only = os.path.join(root, os.path.basename(target))
        has_links = any(os.path.islink(os.path.join(at, name)) for at, a, b in os.walk(root) for name in a + b)
        os.rename(only if len(names) == 1 and os.path.isdir(only) and not has_links else root, target)
    except Unsafe as error:
        sys.exit(str(error))
    except MemoryError:
        sys.exit("it takes too much memory for the login node. Unpack it in a job")
    except OSError as error:
        sys.exit(error.strerror or str(error))
    except Exception:
        sys.exit("it is damaged, has a password, or is not a zip or tar archive")
    finally:
        shutil.rmtree(work, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
