import pytest

from courses.roster import Unreadable
from operations.adopting import lists
from operations.adopting.lists import Listed, Membership
from tests.support import DATA

ENGINES, LED = Membership("engines", "Engines"), Membership("engines", "Engines", is_lead=True)


@pytest.mark.parametrize(
    ("file", "people", "skipped"),
    [
        (
            "people.csv",
            [
                Listed("ada", "Ada Lovelace", "ada.lovelace@example.edu", [LED]),
                Listed("zoe", "Zoë Müller", "zoe@example.edu", [ENGINES, Membership("vision", "Vision lab", True)]),
            ],
            ["old"],
        ),
        ("coldfront-allocations.json", [Listed("ada", projects=[ENGINES])], ["old", "zoe"]),
        (
            "coldfront-projects.json",
            [
                Listed("ada", projects=[Membership("Engines", "Engines", True)]),
                Listed("zoe", projects=[Membership("Engines", "Engines")]),
            ],
            [],
        ),
        ("coldfront.cfg", [Listed(name, projects=[Membership("engines")]) for name in ("ada", "zoe")], []),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_each_kind_of_list_gives_its_people_and_projects(file, people, skipped, encoding):
    found = lists.read((DATA / "people_lists" / file).read_text("utf-8").encode(encoding))
    assert found.people == people
    assert [row.text for row in found.skipped] == skipped


def test_an_address_in_doubt_and_a_name_that_is_no_username_are_left_out():
    text = (
        "user;mail\na;one@example.edu\nb;ONE@example.edu\nc;c@example.edu\nc;d@example.edu\nd;no\n$(id);e@example.edu"
    )
    found = lists.read(text.encode())
    assert [(person.username, person.email) for person in found.people] == [(name, "") for name in "abcd"]
    assert sorted(row.row for row in found.skipped) == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "headed “Username”"),
        (b"Name,Email\nAda,ada@example.edu", "headed “Username”"),
        (b'[{"title": "Engines", "status": "Active", "project_users": null}]', "project_users=true"),
        (b"[" * 100_000, "not a ColdFront export"),
        (b'Username,Name\nada,"Ada\nzoe,Zoe\nsam,Sam\n', "opens a quote"),
        (b'[{"title": "Engines",}]', "Line 1 is not valid JSON"),
        (b'{"next": "?page=2", "results": []}', "only one page"),
        (b"Username\n" + b"ada\n" * 20_001, "too many rows"),
        (b"%PDF-1.7", "cannot be read"),
    ],
    ids=range(9),
)
def test_what_is_no_list_is_refused_with_the_fix(data, words):
    with pytest.raises(Unreadable, match=words):
        lists.read(data)
