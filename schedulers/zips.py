"""Zips from users, read in memory at a cost that is known beforehand."""

import io
import zipfile
import zlib

# zipfile raises these for an archive that is damaged or has a password.
READ_ERRORS = (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError, OverflowError, OSError)
_DIRECTORY_BYTES_PER_ENTRY = 200


class TooLarge(Exception):
    pass


class _LimitedReads(io.BytesIO):
    most: int | None = None

    def read(self, size: int | None = -1, /) -> bytes:
        if size and self.most and size > self.most:
            raise TooLarge
        return super().read(size)


def open_zip(data: bytes, *, most_entries: int) -> zipfile.ZipFile:
    """Open a zip. Its entries are counted first, by their signatures, because zipfile reads the whole directory."""
    if data.count(b"PK\x01\x02") > most_entries:
        raise TooLarge
    file = _LimitedReads(data)
    file.most = 2**16 + _DIRECTORY_BYTES_PER_ENTRY * most_entries  # The directory comes in one read.
    archive = zipfile.ZipFile(file)
    file.most = None
    if sum(entry.compress_size for entry in archive.infolist()) > len(data):
        raise zipfile.BadZipFile("Its entries overlap.")
    return archive


def read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """Unpack no more than the entry says it holds. ZipFile.read unpacks all of it before it compares."""
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile cannot stop the others.
        raise zipfile.BadZipFile("An entry is compressed in an unusual way.")
    with archive.open(entry) as file:
        return file.read(entry.file_size + 1)
