import time
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from schedulers import documents
from schedulers.errors import Refused
from schedulers.https import Endpoint

TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), max_size=20)
PIECES = [
    "a",
    ": ",
    "- ",
    "\n",
    "  ",
    "\t",
    "[",
    "]",
    "{",
    "}",
    "&x ",
    "*x",
    "<<: ",
    "---\n",
    '"',
    "\\",
    "? ",
    "|",
    "!",
]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_is_read_however_it_was_saved(encoding, newline):
    text = "# mine\n---\nname:\tcafé\t\nrun: |\n  a\n  \tb\n---\n"
    assert documents.load(text.replace("\n", newline).encode(encoding)) == [{"name": "café", "run": "a\n\tb\n"}]


def test_values_are_typed_as_kubectl_does_or_not_at_all():
    text = "[1, 0644, 0.5, yes, ~, 1:30, 2024-01-02, .inf, '1', !!str 2]"
    assert documents.load(text) == [[1, 420, 0.5, True, None, "1:30", "2024-01-02", ".inf", "1", "2"]]
    assert documents.load("[010, no, 1.10]", typed=False) == [["010", "no", "1.10"]]
    assert documents.load("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}")[0]["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a:\n\tb: 1", "Line 2.*tab"),
        ("a:\n  b: 1\n\xa0\xa0c: 2", "Line 3.*no-break space"),
        ("a:\xa01\nb: 2", "Line 1.*no-break space"),
        ("```yaml\na: 1\n```", "Line 1.*``` lines"),
        ("a: 1\na: 2", "Line 2.*twice"),
        ("a: b: c", "Line 1.*quotes"),
        ("a: !!python/object/apply:os.getcwd []", "tag"),
        ("a: &a [*a]", "no finished anchor"),
        ('a: "\\0"', "escape"),
        ("a: \x1b", "U\\+001B"),
        ("{[a]: b}", "key must be plain"),
        pytest.param("[" * 24 + "a, [b]" + "]" * 24, "nested more than 24", id="deep"),
        pytest.param("[" * 60_000, "nest", id="too deep for the parser"),
        pytest.param("a: &a " + "[" * 20 + "]" * 20 + "\nb: [[[[[[*a]]]]]]", "nested more than 24", id="deep alias"),
        pytest.param("a: &a 1\nb: [" + "*a, " * 51 + "]", "more than 50 aliases", id="aliases"),
        pytest.param(
            "k0: &k0 x\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}, *k{n}]\n" for n in range(22)), "expand", id="doubling"
        ),
        pytest.param("a" * 5_000_000, "over 64 KiB", id="long"),
    ],
)
def test_bad_yaml_is_refused_quickly_with_its_cause(text, words):
    began = time.process_time()
    with pytest.raises(Refused, match=words):
        documents.load(text)
    assert time.process_time() - began < 1


@given(st.dictionaries(TEXT, TEXT | st.sampled_from(["no", "010", "1.5", ".5", "~", "<<", "1:30", " a\n b \n\n"])))
def test_any_text_comes_back_as_it_went_in(values):
    text = documents.dump({"values": values})
    assert documents.load(text) == documents.load(text, typed=False) == [yaml.safe_load(text)] == [{"values": values}]


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.binary())
def test_anything_is_read_or_refused(source):
    with suppress(Refused):
        assert isinstance(documents.load(source), list)


def test_a_file_of_carriage_returns_is_refused_for_its_size():
    """A pattern that tried each of them as the start of a line's end would take minutes over it."""
    with pytest.raises(Refused, match="over 64 KiB"):
        documents.load("\r" * 250_000 + "a")


@pytest.mark.parametrize("url", ["http://ray.example.edu", "ray.example.edu", "https://me:hunter2@ray.example.edu"])
def test_an_endpoint_is_https_with_no_credentials_in_it(url):
    with pytest.raises(ValueError, match="address") as error:
        Endpoint(url, token_file=Path("token"))
    assert "hunter2" not in str(error.value)
