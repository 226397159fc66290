"""A roster's cost is known before openpyxl or csv sees it."""

import io
import random
import struct
import tracemalloc
import zipfile

import openpyxl
import pytest

from courses.roster import Unreadable, read
from schedulers import zips

ROWS, STYLES = ("xl/worksheets/sheet1.xml", b"</sheetData>"), ("xl/styles.xml", b"</cellXfs>")


def workbook(*insertions, method=zipfile.ZIP_DEFLATED):
    """A list of one student, with XML put into its parts, each piece before a mark."""
    book, plain, changed = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    book.active.append(["Ann Lee", "a@x.edu"])
    book.save(plain)
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(changed, "w", method) as target:
        for name in source.namelist():
            part = source.read(name)
            for _name, mark, xml in (each for each in insertions if each[0] == name):
                assert mark in part
                part = part.replace(mark, xml + mark, 1)
            target.writestr(name, part)
    return changed.getvalue()


def test_an_empty_row_far_down_is_passed_over():
    assert [each.email for each in read(workbook((*ROWS, b'<row r="2000000000"/>'))).students] == ["a@x.edu"]


COSTLY = {
    "empty cells": lambda: [(*ROWS, b"<row>" + b"<c/>" * 3_000_000 + b"</row>")],
    "a value far down": lambda: [(*ROWS, b'<row r="900000"><c><v>1</v></c></row>')],
    "nesting": lambda: [(*ROWS, b"<t>" * 200_000 + b"</t>" * 200_000)],
    "one long comment": lambda: [(*ROWS, b"<!--" + b"<a" * 200_000 + b"-->")],
    "styles": lambda: [(*STYLES, b"<xf/>" * 200_000)],
    "ranges": lambda: [(ROWS[0], b"<pageMargins", (b'<conditionalFormatting sqref="' + b"A1 " * 9000 + b'"/>') * 30)],
    "one part as many sheets": lambda: [
        (*ROWS, b"<row/>" * 10_000),
        ("xl/workbook.xml", b"</sheets>", b'<sheet name="x" sheetId="1" r:id="rId1"/>' * 1000),
    ],
}


@pytest.mark.parametrize("name", COSTLY)
def test_a_costly_workbook_never_reaches_openpyxl(name, monkeypatch):
    data = workbook(*COSTLY[name]())
    monkeypatch.setattr(openpyxl, "load_workbook", lambda *_, **__: pytest.fail("It was parsed."))
    with pytest.raises(Unreadable, match="too large"):
        read(data)


@pytest.mark.parametrize(
    "data",
    [workbook(method=zipfile.ZIP_BZIP2), workbook((ROWS[0], b"<worksheet", b'<!DOCTYPE a [<!ENTITY b "c">]>'))],
    ids=["bzip2", "entities"],
)
def test_what_could_grow_without_limit_is_no_workbook(data):
    with pytest.raises(Unreadable, match="no Excel workbook"):
        read(data)


def test_a_zip_that_lies_about_its_size_is_not_unpacked():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(50 * 2**20))
    lying = zips.open_zip(file.getvalue().replace(struct.pack("<I", 50 * 2**20), struct.pack("<I", 10)), most_entries=1)
    tracemalloc.start()
    try:
        with pytest.raises(zipfile.BadZipFile):
            zips.read_entry(lying, lying.infolist()[0])
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("piece", "times"), [(b",", 3_000_000), (b"\n", 600_000), (b"a ", 600_000), (b"<table><td>", 600_000)]
)
def test_a_costly_text_is_refused(piece, times):
    with pytest.raises(Unreadable, match=r"too large|more than 5,000 rows"):
        read(piece * times + b"\na@x.edu")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_web_page_that_is_called_xls_is_read_as_its_table(encoding):
    page = """<html><body><p>Sent by staff@x.edu</p><TABLE border=1><TR><TH>ID</TH><TH>Name</TH><TH>Email</TH></TR>
        <tr><td>1</td><td><b>L&eacute;e,</b>
        Ann</td><td><a href="mailto:a@x.edu">a@x.edu</a></td></tr></table>help@x.edu</body></html>"""
    assert [(each.email, each.name) for each in read(page.encode(encoding)).students] == [("a@x.edu", "Ann Lée")]


def test_a_guessed_encoding_is_named():
    listed = "Name,Email\nИван Петров,a@x.edu\nМария Смирнова,b@x.edu\n"
    found = read(listed.encode("cp1251"))
    assert [each.name for each in found.students] == ["Иван Петров", "Мария Смирнова"]
    assert found.guessed_encoding == "Cyrillic (Windows-1251)"
    assert read(listed.encode()).guessed_encoding == ""


def test_a_western_roster_is_not_taken_for_another_code_page():
    accented = ["José García", "Jürgen Müller", "Søren Ødegård", "João Gonçalves", "Iñigo Muñoz", "Þóra Weiß", "Zoë Sá"]
    chance = random.Random(1)
    for _ in range(50):
        names = chance.sample(accented, chance.randint(1, 5)) + ["Ann Lee"] * chance.randint(0, 40)
        listed = "Name,Email\n" + "".join(f"{name},s{number}@x.edu\n" for number, name in enumerate(names))
        assert [each.name for each in read(listed.encode("cp1252")).students] == names
