"""Zips from users, read in memory at a cost that is known beforehand."""

import io
import zipfile
import zlib

# What zipfile raises for an archive that is damaged or has a password.
DAMAGE = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError, OverflowError, OSError)


class TooLarge(Exception):
    pass


def open_zip(data: bytes, *, most_entries: int) -> zipfile.ZipFile:
    """zipfile reads the whole directory as it opens an archive, so the entries are counted first, by their marks."""
    if data.count(b"PK\x01\x02") > most_entries:
        raise TooLarge
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(entry.compress_size for entry in archive.infolist()) > len(data):
        raise zipfile.BadZipFile("Its entries overlap.")
    return archive


def read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """Unpack no more than the entry says it holds. ZipFile.read unpacks all of it before it compares."""
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile cannot stop the others.
        raise zipfile.BadZipFile("An entry is compressed in an unusual way.")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)
