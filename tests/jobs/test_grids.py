"""A sweep's values are understood or refused. None that was meant as a range runs as text."""

from contextlib import suppress

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given
from hypothesis import strategies as st

from jobs import grids


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        *((text, "1|2|3") for text in ("1-3", "1 - 3", "1–3", "1 .. 3", "1...3", "1 to 3", "{1..3}", "(1, 2, 3)")),
        ("1, 2,  3   # seeds", "1|2|3"),
        ("0.1..0.5 step 0.2", "0.1|0.3|0.5"),
        ("0..20 step 10, 99", "0|10|20|99"),
        ("-1..1", "-1|0|1"),
        ("12345678901..12345678902", "12345678901|12345678902"),
        ("1e-5, -1, resnet-50, 3e-4", "1e-5|-1|resnet-50|3e-4"),
        ("1e-5", "1e-5"),
        ("2024-01-15 ../data vit-b-16 #fff", "2024-01-15|../data|vit-b-16|#fff"),
        ('"1-5", \'0.1..0.5\', "a # b"', "1-5|0.1..0.5|a # b"),
        ("['adam', 'sgd']", "adam|sgd"),
        ('"(0.9, 0.99)", train[:10%], step2', "(0.9, 0.99)|train[:10%]|step2"),
    ],
)
def test_values_as_people_type_them(typed, values):
    assert grids.parse(f"a = {typed}", 10) == (("a", tuple(values.split("|"))),)


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("a = 0.1..0.5", "needs a step"),
        ("a = 1e-5..1e-3", "needs a step"),
        ("a = 7, 5..1", "no values"),
        ("a = 1..5 step 0", "no values"),
        *((f"a = {text}", "10 runs") for text in ("1..11", "1-11", "1..99999999999999", "0..1 step 1e-99")),
        *(
            (f"a = {text}", "is unclear")
            for text in ("5-1", "0.1-0.5", "64-128, 128-256", "1:5", "1..9..2", "1, 2, ..., 5", "range(1, 5)", "a..e")
        ),
        *((f"a = {text}", "is unclear") for text in ("1 b = 2", "1..5, step 2", "0..4 step=2")),
        *((f"a = {text}", "in quotes") for text in ("(0.9, 0.99), (0.8, 0.9)", "[64], [128]", "a, [1, 2]")),
        ("a = 1\nbatch-size = 32, 64", r"Line 2: .* \$batch_size"),
        ("--optim.lr=1", "optim_lr"),
    ],
)
def test_what_is_unclear_is_refused_with_the_way_to_write_it(typed, words):
    with pytest.raises(ValidationError, match=words):
        grids.parse(typed, 10)


PIECES = st.lists(st.sampled_from([*"15-.,; \"'#(){}=:e", "..", " to ", " step "]), min_size=1, max_size=8).map("".join)


@given(st.lists(PIECES.map(str.strip).filter(bool), min_size=1, max_size=3))
def test_any_values_survive_being_written(values):
    assert grids.parse(grids.write((("a", tuple(values)),)), 10) == (("a", tuple(values)),)


@given(PIECES)
def test_any_line_is_read_within_the_limit_or_refused(text):
    with suppress(ValidationError):
        assert 0 < len(grids.parse(f"a = {text}", 10)[0][1]) <= 10
