import re
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from accounts import usernames


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("Ada Lovelace", "alovelace", "alovelace2"),
        ("Lovelace, Ada", "alovelace", "alovelace2"),
        ("Zoë Ørsted-Müller", "zorstedmuller", "zorstedmuller2"),
        ("Ана Петровска", "apetrovska", "apetrovska2"),
        ("Siobhán O'Neill", "soneill", "soneill2"),
        ("王芳", "wangfang", "wangfang2"),
        ("Jo O", "joo", "joo2"),
        ("R Oot", "userroot", "userroot2"),
        ("S Lurm", "userslurm", "userslurm2"),
        ("🙂 123", "mailname", "mailname2"),
        ("A Wolfeschlegelsteinhausen", "awolfeschlegelst", "awolfeschlegels2"),
    ],
)
def test_names(name, first, second):
    assert list(islice(usernames.candidates(name, "mail.name@example.edu"), 2)) == [first, second]


@given(st.text(max_size=60), st.text(max_size=20))
def test_any_name_gives_safe_and_distinct_usernames(name, email):
    names = list(islice(usernames.candidates(name, email), 12))
    assert all(re.fullmatch(r"[a-z][a-z0-9]{2,15}", each) for each in names)
    assert len(set(names) - usernames.RESERVED) == 12
    assert re.fullmatch(r"[A-Za-z0-9 .'-]{0,100}", usernames.plain_name(name))
