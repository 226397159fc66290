"""Read the cells of an XLSX file, once it is known that doing so costs little.

A few kilobytes of XLSX can keep openpyxl busy for minutes or fill the memory, so its XML is measured first.
"""

import io
import warnings
import zipfile
from contextlib import suppress
from xml.parsers import expat

from schedulers import zips

MAX_PARTS = 1000
MAX_UNPACKED_BYTES = 60 * 2**20
MAX_SHEETS = 20
LAST_ROW = 50_000  # Beyond it, rows must be empty.
MAX_COST = 1_000_000  # The unit is an XML element. A filled cell has two, so 5,000 rows of 80 columns fit.
MAX_ROW_COST = 50_000  # openpyxl holds a whole row in memory.
MAX_TAG_BYTES = 2**16  # expat reads an unfinished tag or comment anew with each piece that it is given.
_CELL_TAGS = frozenset({"row", "c", "v", "f", "is", "si", "t"})
_OTHER_COST = 8  # This is the cost of a style, a link or the like, for which openpyxl makes a checked object.

Row = tuple[object, ...]


def sheets(data: bytes, columns: int) -> dict[str, list[Row]]:
    """Return the first columns of each visible sheet. Raise zips.TooLarge, or whatever a damaged file causes."""
    from openpyxl import load_workbook

    with warnings.catch_warnings(action="ignore"):
        book = load_workbook(_measured(data), read_only=True, data_only=True, keep_links=False)
        shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"][:MAX_SHEETS]
        for sheet in shown:
            sheet.reset_dimensions()  # Some programs state them wrongly.
        return {
            sheet.title: [
                row if any(row) else () for row in sheet.iter_rows(max_row=LAST_ROW, max_col=columns, values_only=True)
            ]
            for sheet in shown
        }


def _measured(data: bytes) -> io.BytesIO:
    """Return a copy that holds only what was measured, because a zip can lie about the size of its parts."""
    archive, copy, meter = zips.open_zip(data, most_entries=MAX_PARTS), io.BytesIO(), _Meter()
    if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
        raise zips.TooLarge
    with zipfile.ZipFile(copy, "w") as measured:
        for entry in archive.infolist():
            meter.add(part := zips.read_entry(archive, entry))
            measured.writestr(entry.filename, part)
    if meter.sheets * meter.largest_part > 2 * MAX_COST:  # Every sheet may name the same part.
        raise zips.TooLarge
    return copy


class _Meter:
    def __init__(self) -> None:
        self.cost = self.largest_part = self.sheets = 0
        self._row = self._row_began = self._depth_in_row = 0

    def add(self, part: bytes) -> None:
        before, self._row, self._depth_in_row = self.cost, 0, 0
        parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.StartDoctypeDeclHandler = self._refuse_doctype
        with suppress(expat.ExpatError):  # The part is a picture, or has damage that openpyxl will report.
            for start in range(0, len(part), MAX_TAG_BYTES):
                parser.Parse(part[start : start + MAX_TAG_BYTES])
                if start - parser.CurrentByteIndex > MAX_TAG_BYTES:
                    raise zips.TooLarge
        self.largest_part = max(self.largest_part, self.cost - before)

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        name = name.rpartition(":")[2]
        if self._depth_in_row:
            self._depth_in_row += 1
        elif name in ("row", "si"):  # A shared text is read as a row is, and then let go.
            self._row = int(float(attributes.get("r", self._row + 1))) if name == "row" else 0
            self._row_began, self._depth_in_row = self.cost, 1
        self.cost += 1 if self._depth_in_row and name in _CELL_TAGS else _OTHER_COST
        self.cost += len(attributes) // 4 + 2 * len(attributes.get("sqref", ""))  # That is a list of ranges.
        self.sheets += name == "sheet"
        if self.cost > MAX_COST or (self._depth_in_row and self.cost - self._row_began > MAX_ROW_COST):
            raise zips.TooLarge
        if name in ("v", "is") and self._row > LAST_ROW:
            raise zips.TooLarge

    def _end(self, _name: str) -> None:
        self._depth_in_row = max(self._depth_in_row - 1, 0)

    def _refuse_doctype(self, *_declared: object) -> None:
        raise ValueError("A workbook has no document type, whose entities could grow without limit.")
