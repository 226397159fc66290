import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.terminal import MAX_OPEN_BYTES, Style, render, settled_length


@pytest.mark.parametrize(
    ("data", "html"),
    [
        (b" 10%\r 50%\r100%\ndone\r\n", "100%\ndone\n"),
        (b"a long line\r\x1b[Kshort", "short"),
        (b"1/9\b\b\b2/9", "2/9"),
        (b"\x1b[1;31mbad\x1b[0m ok", '<span class="t-red t-bold">bad</span> ok'),
        (b"\x1b[38;5;46mgo\x1b[38;2;0;0;250;49mon", '<span class="t-green">go</span><span class="t-blue">on</span>'),
        (b"outer 1\ninner 9\x1b[A\router 2\n", "outer 2\ninner 9"),
        (b"\x1b]0;title\x07\x1b[?25l<script>\xff", "&lt;script&gt;\ufffd"),
    ],
)
def test_a_log_shows_as_in_a_terminal(data, html):
    assert render(data, Style())[0] == html


pieces = st.sampled_from([b"\r", b"\n", b"\b", b"\x1b[31m", b"\x1b[0m", b"\x1b[K", b"<b>", b"text", "é".encode()])


@given(st.lists(pieces | st.sampled_from([b"\x1b[A", b"\x1b[38;5m", b"\x1b["]) | st.binary(max_size=3)))
def test_any_bytes_give_only_our_own_markup(parts):
    html = render(b"".join(parts), Style())[0]
    assert not set("<>\x1b") & set(re.sub(r'<span class="[a-z -]+">|</span>', "", html))


@given(st.lists(pieces).map(b"".join), st.integers(0, 200))
def test_a_log_read_in_two_goes_looks_as_if_read_in_one(data, arrived):
    end, resume = settled_length(data[:arrived])
    first, style = render(data[:end], Style())
    assert first + render(data[resume:], Style.from_classes(style.classes))[0] == render(data, Style())[0]


def test_an_endless_progress_bar_is_not_read_again_and_again():
    data = b"start\n" + b"".join(b"\rstep %d" % step for step in range(9000))
    end, resume = settled_length(data)
    assert (data[:end], data[resume:]) == (b"start\n", b"\rstep 8999")
    assert settled_length(b"x" * 2 * MAX_OPEN_BYTES)[0] > MAX_OPEN_BYTES


def test_nested_bars_stay_open():
    assert settled_length(b"done\n\router\n\rinner\x1b[A\n\rinner\x1b[A") == (5, 5)
