"""A job's code as the zip that Ray unpacks into its working directory."""

import hashlib
import io
import re
import stat
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import PurePosixPath

from schedulers.errors import Refused

MAX_BYTES = 90 * 2**20  # Unpacked. Ray's dashboard takes no request over 100 MiB.
MAX_FILES = 10_000
PACKAGE_URI = re.compile(r"gcs://(_ray_pkg_([0-9a-f]{40})\.zip)")


def digest(archive: bytes) -> str:
    return hashlib.sha256(archive).hexdigest()[:40]


def uri_of(digest: str) -> str:
    return f"gcs://_ray_pkg_{digest}.zip"


def digest_in(uri: str) -> str:
    found = PACKAGE_URI.fullmatch(uri)
    return found[2] if found else ""


def package_uri(archive: bytes) -> str:
    return uri_of(digest(archive))


def pack(files: Mapping[str, bytes]) -> bytes:
    """The same files give the same bytes, so that Ray is sent them once."""
    _within_limits(len(files), sum(map(len, files.values())))
    paths = {_path(name): content for name, content in files.items()}
    folders = {folder for path in paths for folder in path.parents}
    if len(paths) < len(files) or not folders.isdisjoint(paths):
        raise _bad("Two files or folders of the code have the same name. Rename one.")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(paths):
            archive.writestr(zipfile.ZipInfo(str(path)), paths[path], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def names(archive: bytes) -> list[str]:
    """Of a zip that `read` has passed."""
    with zipfile.ZipFile(io.BytesIO(archive)) as zipped:
        return zipped.namelist()


def with_file(archive: bytes, name: str, content: bytes) -> bytes:
    """One file more, without packing the others again. `archive` may be empty."""
    if not name.strip():
        raise _bad("Give the file a name, such as main.py.")
    path, buffer = _path(name), io.BytesIO(archive)
    with zipfile.ZipFile(buffer, "a") as zipped:
        if any(each.is_relative_to(path) or path.is_relative_to(each) for each in map(_path, zipped.namelist())):
            raise _bad(f"The upload already has {name[:100]!r}. Give this file another name, or empty its text.")
        zipped.writestr(zipfile.ZipInfo(str(path)), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def unpack(data: bytes) -> dict[str, bytes]:
    """A user's zip, without what macOS adds and without the one folder that everything may lie in."""
    found = {_path(name): content for name, content in read(data).items()}
    files = {path: found[path] for path in found if path.parts[0] != "__MACOSX" and path.name != ".DS_Store"}
    wrapped = len({path.parts[0] for path in files}) == 1 and all(len(path.parts) > 1 for path in files)
    return {"/".join(path.parts[wrapped:]): content for path, content in files.items()}


def read(data: bytes) -> dict[str, bytes]:
    """The files as the zip names them. Refuses a zip that is damaged or too large, or reaches out of its folder."""
    _within_limits(1, len(data) - 5 * 2**20)  # The zip's own headers take room too.
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = [each for each in archive.infolist() if not each.filename.endswith(("/", "\\"))]
            _within_limits(len(entries), sum(each.file_size for each in entries))
            return {str(_path(each.filename)): _content(archive, each) for each in entries}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OverflowError) as error:
        raise _bad("The code is not a zip file, or is damaged. Zip the folder again.") from error


def _content(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    name = repr(entry.filename[:100])
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise _bad(f"{name} is a link. Put the file itself in the zip.")
    if entry.flag_bits & 1:
        raise _bad(f"{name} has a password. Zip the folder without one.")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise _bad(f"{name} is compressed in an unusual way. Zip the folder with the default method, Deflate.")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)


def _path(name: str) -> PurePosixPath:
    path = PurePosixPath(name.replace("\\", "/"))
    if not path.parts or path.is_absolute() or ".." in path.parts or re.match(r"[A-Za-z]:", name):
        raise _bad(f"{name[:100]!r} is not inside the code's folder. Give it a relative name.")
    if len(name) > 1000 or re.search("[\0-\x1f\ud800-\udfff]", name):
        raise _bad(f"{name[:100]!r} is too long for a file's name, or has a control character. Rename it.")
    return path


def _within_limits(count: int, size: int) -> None:
    if not count:
        raise _bad("The code has no files. Add the one that the entry point runs.")
    if count > MAX_FILES or size > MAX_BYTES:
        raise _bad(f"Code is limited to {MAX_FILES} files and {MAX_BYTES // 2**20} MiB. Leave out data and venvs.")


def _bad(message: str) -> Refused:
    return Refused(message, field="working_dir")
