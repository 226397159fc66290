import io
import zipfile

import pytest

from schedulers import zips


def zip_of(count, extra=b"", content=b""):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number in range(count):
            entry = zipfile.ZipInfo(str(number))
            entry.extra = extra
            archive.writestr(entry, content)
    return file.getvalue()


@pytest.mark.parametrize("data", [zip_of(11), zip_of(5, extra=bytes(60_000))], ids=["entries", "extra fields"])
def test_a_long_directory_is_not_read(data):
    with pytest.raises(zips.TooLarge):
        zips.open_zip(data, most_entries=10)


def test_an_entry_may_be_longer_than_the_directory():
    archive = zips.open_zip(zip_of(1, content=bytes(2**20)), most_entries=1)
    assert zips.read_entry(archive, archive.infolist()[0]) == bytes(2**20)
