"""From a file's bytes to rows of cells."""

import csv
import io
import re
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

from schedulers import text as texts

MAX_BYTES = 10 * 2**20
MAX_UNPACKED_BYTES = 60 * 2**20
MAX_ROWS = 5000
MAX_COLUMNS = 60  # A gradebook's marks come after its people.
_MAX_LINES = 4 * MAX_ROWS

Rows = list[tuple[int, list[str]]]  # Those that are not empty, each with its number.


class Unreadable(ValueError):
    pass


def too_many() -> Unreadable:
    return Unreadable(f"The list has more than {MAX_ROWS:,} rows. Send it in parts.")


def sheets(data: bytes) -> dict[str, Rows]:
    """A text file is one sheet."""
    if len(data) > MAX_BYTES:
        raise Unreadable("The file is larger than 10 MB. Export it with fewer columns.")
    if data.startswith(b"PK\x03\x04"):
        return _workbook(data)
    if data.startswith((b"\xd0\xcf\x11\xe0", b"%PDF", b"\x1f\x8b")):
        raise Unreadable("This kind of file cannot be read. Save the list as .xlsx or .csv, with no password.")
    text = texts.decode(data).lstrip("\ufeff").rstrip("\0\x1a")
    if "\0" in text:
        raise Unreadable("This is not a text file. Save the list as .xlsx or .csv.")
    return {"": _delimited(re.sub(r"\r+\n?", "\n", text))}


def _delimited(text: str) -> Rows:
    if text.count("@") > 4 * MAX_ROWS:
        raise too_many()
    # The separator is the one that gives the most lines the same number of cells.
    sample = re.sub(r'"[^"]*"', "", text[:100_000]).split("\n")[:100]

    def fitness(separator: str) -> tuple[int, bool]:
        counts = Counter(line.count(separator) for line in sample if separator in line)
        return max(counts.values(), default=0), separator != ","

    separator = max("\t;,|", key=fitness)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=separator != "\t")
    csv.field_size_limit(MAX_BYTES)
    try:
        return _kept(reader)
    except csv.Error as error:
        raise Unreadable(f"Line {reader.line_num} cannot be read ({error}). Save the list again as .csv.") from None


def _workbook(data: bytes) -> dict[str, Rows]:
    from openpyxl import load_workbook

    try:
        if sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable("The workbook is too large. Copy the names and addresses into a new one.")
        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"][:20]
            for sheet in shown:
                sheet.reset_dimensions()  # Some programs state them wrongly.
            return {sheet.title: _kept(sheet.iter_rows(max_col=MAX_COLUMNS, values_only=True)) for sheet in shown}
    except Unreadable:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
        raise Unreadable("This is no Excel workbook, or a damaged one. Save the list as .xlsx or .csv.") from error


def _kept(rows: Iterable[Iterable[object]]) -> Rows:
    def filled() -> Iterator[tuple[int, list[str]]]:
        for number, row in enumerate(rows, 1):
            cells = list(row)
            if any(cells) and any(cleaned := [_clean(each) for each in _narrowed(cells)]):
                if number > 50 * _MAX_LINES:
                    raise too_many()
                yield number, cleaned

    kept = list(islice(filled(), _MAX_LINES + 1))
    if len(kept) > _MAX_LINES:
        raise too_many()
    return kept


def _narrowed(cells: list[object]) -> list[object]:
    """A list pasted on one line has an address in every cell, however many there are."""
    return cells if any("@" in str(each) for each in cells[MAX_COLUMNS:]) else cells[:MAX_COLUMNS]


def _clean(cell: object) -> str:
    """Line breaks stay, since a quote that is never closed runs several rows together."""
    text = re.sub(r"[^\S\n]+", " ", unicodedata.normalize("NFC", "" if cell is None else str(cell)))
    return (text if text.isprintable() else "".join(c for c in text if c.isprintable() or c == "\n")).strip()
