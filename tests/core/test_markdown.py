"""What a user writes in Markdown reads as they meant it, and can neither run nor fetch anything."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import html

from core.templatetags.markdown import markdown

ELEMENTS = "div p br a em strong s code pre ul ol li blockquote hr h3 h4 h5 h6 table thead tbody tr th td"
PIECES = [
    "<b>",
    "<img src=x>",
    "![",
    "[",
    "](",
    ")",
    "]",
    "<",
    ">",
    '"',
    "'",
    "`",
    "```",
    "*",
    "__",
    "# ",
    "\n",
    "\n\n",
]
PIECES += ["javascript:", "data:", "https://a.edu/", "www.a.edu", "a@b.edu", "&#x6a;", "|", ":-:", "- ", " ", "x", ": "]


def links(text):
    return [(link.get("href"), link.text_content()) for link in html.fromstring(markdown(text)).iter("a")]


def test_plain_text_keeps_its_lines_and_its_words():
    text = "Edit __init__.py and my_model_v2.py\nSet <name> to 2*3*4 or 2**8 & run *.py"
    assert html.fromstring(markdown(text)).text_content().strip() == text
    assert "my_model_v2.py<br>" in markdown(text)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("See https://a.edu/_x_/__y__?a=1&b=2.", [("https://a.edu/_x_/__y__?a=1&b=2",) * 2]),
        ("**https://a.edu/x** (www.b.edu)", [("https://a.edu/x",) * 2, ("http://www.b.edu", "www.b.edu")]),
        ("Ask ta@a.edu", [("mailto:ta@a.edu", "ta@a.edu")]),
        ("[https://a.edu](https://b.edu) `https://c.edu`", [("https://b.edu", "https://a.edu")]),
        ("![The net](https://a.edu/net.png)", [("https://a.edu/net.png", "The net")]),
        ("[Files](/files/)", [("/files/", "Files")]),
        ("[a](javascript:x) [b](JaVa&#115;cript:x) ![c](data:image/png;base64,AA) <file:///x>", []),
    ],
)
def test_links(text, wanted):
    assert links(text) == wanted


def test_emphasis_needs_no_spaces_in_a_script_that_has_none():
    assert "<strong>重要</strong>" in markdown("这是**重要**的")


def test_headings_tables_and_code_fit_the_page():
    page = html.fromstring(
        markdown("## Goal\n#### Hint\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n```\nif a < b:\n  c\n```")
    )
    assert [each.tag for each in page] == ["h3", "h4", "table", "pre"]
    assert [cell.get("class") for cell in page.iter("td")] == [None, "align-right"]
    assert page.find("pre").text_content() == "if a < b:\n  c\n"


@settings(max_examples=100)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_nothing_runs_and_nothing_is_fetched(text):
    for element in html.fromstring(markdown(text)).iter():
        assert element.tag in ELEMENTS.split()
        assert set(element.attrib) <= {"class", "href", "title", "rel", "start", "tabindex"}
        assert re.match("(?i)https?:|mailto:|(?![a-z][a-z0-9+.-]*:)", element.get("href", ""))


def test_a_command_in_plain_text_keeps_its_stars_and_backslashes():
    """Release 0.1.0 stored instructions as plain text."""
    for line in ("cp data/*/img/*.png .", "ls a/**/b/**/c", "python train.py \\"):
        assert line in markdown(f"{line}\r\n--more")
    assert "<strong>~/lab/</strong> and <em>in/</em>" in markdown("**~/lab/** and *in/* too")
