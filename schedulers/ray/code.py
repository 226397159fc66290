"""A job's code as the zip that Ray unpacks into its working directory. An empty folder's name ends in a slash."""

import hashlib
import io
import re
import stat
import zipfile
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from schedulers import zips
from schedulers.errors import Refused

MAX_BYTES = 90 * 2**20  # Unpacked. Ray's dashboard takes no request over 100 MiB.
MAX_FILES = 10_000
MAX_DEPTH = 40
PACKAGE_URI = re.compile(r"gcs://_ray_pkg_([0-9a-f]{40})\.zip")


class Entry(NamedTuple):
    content: bytes
    is_marked_executable: bool = False

    @property
    def is_program(self) -> bool:
        """Tell whether to make it executable. Neither a browser nor Windows sends the mark, so #! counts too."""
        return self.is_marked_executable or self.content.startswith(b"#!")


def digest(archive: bytes) -> str:
    return hashlib.sha256(archive).hexdigest()[:40]


def uri_of(digest: str) -> str:
    return f"gcs://_ray_pkg_{digest}.zip"


def digest_in(uri: str) -> str:
    found = PACKAGE_URI.fullmatch(uri)
    return found[1] if found else ""


def pack(files: Mapping[str, bytes]) -> bytes:
    """Zip the files. The same files give the same bytes."""
    return _pack(_by_path((name, Entry(content)) for name, content in files.items()))


def add_uploads(archive: bytes, uploads: list[tuple[str, bytes]]) -> bytes:
    """Add what a browser sent: one zip of a folder, or some files. Each replaces an earlier file of its name.

    `archive` may be empty.
    """
    if len(uploads) == 1 and uploads[0][0].lower().endswith(".zip"):
        added = _strip_wrapper(read(uploads[0][1]))
    else:
        added = _by_path((name, Entry(content)) for name, content in uploads)
    return _pack((read(archive) if archive else {}) | added)


def names(archive: bytes) -> list[str]:
    """List a zip that `read` has passed."""
    with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
        return zipped.namelist()


def with_file(archive: bytes, name: str, content: bytes) -> bytes:
    """Add one file without packing the others again. `archive` may be empty."""
    if not name.strip():
        raise _refusal("Give the file a name, such as main.py.")
    path, buffer = _safe_path(name).rstrip("/"), io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as zipped:
        if any(f"{other}/".startswith(f"{path}/") or path.startswith(f"{other}/") for other in zipped.namelist()):
            raise _refusal(f"The upload already has {name[:100]!r}. Give this file another name, or empty its text.")
        _write(zipped, path, Entry(content))
    return buffer.getvalue()


def read(data: bytes) -> dict[str, Entry]:
    """Return the files by path. Refuse a zip that is damaged or too large, or reaches out of its folder."""
    _check_limits(1, len(data) - 5 * 2**20)  # The zip's own headers take room too.
    try:
        with zips.open_zip(data, most_entries=2 * MAX_FILES) as archive:  # Folders are entries too.
            listed = [header for header in archive.infolist() if header.filename != "./"]
            files = [header for header in listed if not header.filename.endswith(("/", "\\"))]
            _check_limits(len(files), sum(header.file_size for header in listed))
            found = _by_path((header.filename, _entry(archive, header)) for header in listed)
    except zips.TooLarge:
        raise _too_large() from None
    except zips.READ_ERRORS as error:
        raise _refusal("The code is not a zip file, or is damaged. Zip the folder again.") from error
    folders = _folders(found)
    return {path: entry for path, entry in found.items() if path not in folders}


def _pack(entries: Mapping[str, Entry]) -> bytes:
    _check_limits(len(entries), sum(len(entry.content) for entry in entries.values()))
    folders = _folders(entries)
    for path in (path for path in entries if f"{path}/" in folders or f"{path}/" in entries):
        raise _refusal(f"A file and a folder of the code have the same name, {path[:100]!r}. Rename one.")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(entries.keys() - folders):
            _write(archive, path, entries[path])
    return buffer.getvalue()


def _write(archive: zipfile.ZipFile, path: str, entry: Entry) -> None:
    header = zipfile.ZipInfo(path)
    if path.endswith("/") or entry.is_program:
        header.external_attr = ((stat.S_IFDIR if path.endswith("/") else stat.S_IFREG) | 0o755) << 16
    archive.writestr(header, entry.content, zipfile.ZIP_DEFLATED)


def _strip_wrapper(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Leave out what macOS adds, and the one folder that everything may lie in."""
    paths = [path for path in entries if not path.startswith("__MACOSX/") and path.split("/")[-1] != ".DS_Store"]
    parts = [path.partition("/") for path in paths]
    is_wrapped = len({top for top, _slash, _rest in parts}) == 1 and all(rest for _top, _slash, rest in parts)
    return {path.partition("/")[2] if is_wrapped else path: entries[path] for path in paths}


def _by_path(named: Iterable[tuple[str, Entry]]) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for name, entry in named:
        if found.setdefault(_safe_path(name), entry) != entry:
            raise _refusal(f"Two files of the code have the same name, {name[:100]!r}. Rename one.")
    return found


def _folders(paths: Collection[str]) -> set[str]:
    """Return the folders that have something in them."""
    found: set[str] = set()
    for path in paths:
        while (path := path[: path.rfind("/", 0, -1) + 1]) and path not in found:
            found.add(path)
    return found


def _entry(archive: zipfile.ZipFile, header: zipfile.ZipInfo) -> Entry:
    name, mode = repr(header.filename[:100]), header.external_attr >> 16
    if header.filename.endswith(("/", "\\")):
        return Entry(b"")
    if stat.S_ISLNK(mode):
        raise _refusal(f"{name} is a link. Put the file itself in the zip.")
    if header.flag_bits & 1:
        raise _refusal(f"{name} has a password. Zip the folder without one.")
    if header.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _refusal(f"{name} is compressed in an unusual way. Zip the folder with the default method, Deflate.")
    return Entry(zips.read_entry(archive, header), bool(mode & stat.S_IXUSR))


def _safe_path(name: str) -> str:
    if len(name) > 1000 or re.search("[\0-\x1f\ud800-\udfff]", name):
        raise _refusal(f"{name[:100]!r} is too long for a file's name, or has a control character. Rename it.")
    slashed = name.replace("\\", "/")
    parts = [part for part in slashed.split("/") if part not in ("", ".")]
    if not parts or ".." in parts or re.match(r"/|[A-Za-z]:", slashed):
        raise _refusal(f"{name[:100]!r} is not inside the code's folder. Give it a relative name.")
    if len(parts) > MAX_DEPTH:
        raise _refusal(f"{name[:100]!r} lies more than {MAX_DEPTH} folders deep. Move it up.")
    return "/".join(parts) + "/" * slashed.endswith("/")


def _check_limits(count: int, size: int) -> None:
    if not count:
        raise _refusal("The code has no files. Add the one that the entry point runs.")
    if count > MAX_FILES or size > MAX_BYTES:
        raise _too_large()


def _too_large() -> Refused:
    return _refusal(f"Code is limited to {MAX_FILES} files and {MAX_BYTES // 2**20} MiB. Leave out data and venvs.")


def _refusal(message: str) -> Refused:
    return Refused(message, field="working_dir")
