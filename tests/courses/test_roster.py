import csv
import io
import json
import subprocess
import sys
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from courses.roster import Unreadable, read
from tests.support import DATA

EXPECTED = json.loads((DATA / "rosters/expected.json").read_text())


def workbook(**sheets):
    book, file = Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def students(text, domain=""):
    return [(each.email, each.name) for each in read(text.encode() if isinstance(text, str) else text, domain).students]


@pytest.mark.parametrize("name", EXPECTED["files"])
def test_each_platforms_export(name):
    found = students((DATA / "rosters" / name).read_bytes(), "example.edu")
    wanted = [(each["email"], f"{each['first_name']} {each['last_name']}") for each in EXPECTED["students"]]
    if name == "pasted-emails.txt":
        wanted = [(email, "" if email[0] in "zl" else name) for email, name in wanted]
    assert found == wanted


def test_the_command_needs_no_portal():
    command = [sys.executable, "-m", "portal", "roster", DATA / "rosters/canvas-gradebook.csv", "--json"]
    found = json.loads(subprocess.check_output(command))
    assert [each["email"] for each in found["students"]] == EXPECTED["emails"]
    assert [each["reason"] for each in found["skipped"]] == ["This is the platform's test student."]


@pytest.mark.parametrize(
    "data",
    [
        "sep=;\r\nName;Vorname;E-Mail\r\nLée;Ann;A@x.edu\r\n".encode("cp1252"),
        "Advisor email,EMAIL_ADDRESS,Full Name\nboss@x.edu,mailto:a@x.edu,Ann Lée",
        "1\tAnn\tLée\ta@x.edu",
        "Ann Lée a@x.edu",
        "Name,Username,Preferred Email\nAnn Lée,al12,a@x.edu",
        "Name,Email,Role,Status\nAnn Lée,a@x.edu,StudentEnrollment,\nBo,b@x.edu,TaEnrollment,\nCy,c@x.edu,,Not current",
        'Name,Roles,Email\n"Lée, Ann",Student,a@x.edu\nBo,Teacher,b@x.edu\nName,Roles,Email\nCy,Student,c@x\n',
        "Student,Contact,Status\nAnn Lée,Ann <a@x.edu>,Active\nBo,b@x.edu,Dropped",
        workbook(
            Notes=[["Read me"]], List=[["Class of 2031"], [], ["No.", "Name", "Email"], [1, "Ann Lée", "a@x.edu"]]
        ),
    ],
    ids=range(9),
)
def test_a_list_as_people_save_it(data):
    assert students(data) == [("a@x.edu", "Ann Lée")]


def many(count):
    return "Email\n" + "".join(f"s{number}@x.edu\n" for number in range(count))


def bomb():
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/workbook.xml", bytes(61 * 2**20))
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("", "No student was found"),
        ("Username\nann", "Give their mail domain"),
        ("Name,Home,Work\nAnn,a@x.edu,b@x.edu", "“Home”, “Work”"),
        ('Name,Email\n"Ann,a@x.edu\nBo,b@x.edu\nCy,c@x.edu\n', "Row 2 opens a quote"),
        (workbook(A=[["a@x.edu"]], B=[["b@x.edu"]]), "Several sheets list people: A, B"),
        (b"\xd0\xcf\x11\xe0", "Save the list as .xlsx"),
        ('Name;Email;Section\nAnn;a@x.edu;"A\nBo;b@x.edu;B', "Row 2 opens a quote"),
        ("Username,Email,Advisor\nann,,boss@x.edu", "whose addresses are under “Advisor”"),
        (b"PK\x03\x04junk", "damaged"),
        (bomb(), "too large"),
        (many(5001), "more than 5,000"),
    ],
    ids=range(11),
)
def test_what_cannot_be_read_is_named(data, words):
    with pytest.raises(Unreadable, match=words):
        students(data)


@pytest.mark.parametrize("text", ["a@x.edu\nSection 2\nb@x.edu", "Group\na@x.edu\nGroup\nb@x.edu"])
def test_a_line_between_addresses_is_no_header(text):
    assert [(each.email, each.section) for each in read(text.encode()).students] == [
        ("a@x.edu", None),
        ("b@x.edu", None),
    ]


def test_five_thousand_in_rows_or_on_one_line():
    assert [len(students(each)) for each in (many(5000), many(5000)[6:].replace("\n", "; "))] == [5000, 5000]


NAMES = st.text(st.sampled_from("aÉЖ'\",;|=- "), min_size=1, max_size=12).map(lambda name: " ".join(f"A{name}".split()))


@given(
    st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=5),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_names_come_back_from_any_table(names, separator, encoding):
    rows = [(first, last, f"s{number}@x.edu") for number, (first, last) in enumerate(names)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=csv.QUOTE_ALL).writerows([("First name", "Surname", "Email"), *rows])
    assert students(text.getvalue().encode(encoding)) == [(email, f"{first} {last}") for first, last, email in rows]


@given(st.lists(st.sampled_from([*'",;\t\n\r<>@\0 ', "a@x.edu", "Email", "Username", "Name", "\ufeff", "é"])))
def test_any_text_gives_addresses_or_a_message(parts):
    try:
        found = students("".join(parts), "x.edu")
    except Unreadable:
        return
    assert all(email.count("@") == 1 and email.isascii() and f"{email}{name}".isprintable() for email, name in found)
