"""What the fuzzer has found, and a short run of it."""

import pytest
from django.core.exceptions import ValidationError
from hypothesis import given, settings
from hypothesis import strategies as st

from accounts import key_formats
from courses import roster
from jobs.checks import commands
from jobs.diagnosis import engine
from tests.fuzz import inputs
from tests.fuzz.targets import BOOK, TARGETS


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=25)
@given(data=st.data())
def test_damaged_samples_are_read_or_refused(name, data):
    TARGETS[name].check(data.draw(inputs.damaged(TARGETS[name])))


@pytest.mark.parametrize("piece", [")", "a|", "a|\n"])
def test_the_shell_parser_is_spared_what_takes_it_quadratic_time_and_memory(piece):
    script = f"#!/bin/bash\nfirst | second\n{piece * 4000}\nlast\n"
    names = [each.name for each in commands.parse(script).commands]
    assert "last" not in names
    assert len(commands.parse(script).code) < 600
    assert names[:2] == ["first", "second"]


def test_the_shell_parser_goes_no_further_after_a_mass_of_errors():
    parsed = commands.parse("first\n" + "#SBATCH --gres=\\\n<\n" * 2000)
    assert (parsed.commands[0].name, len(parsed.code) < 700) == ("first", True)


def test_a_long_sound_script_is_still_read_to_its_end():
    script = 'if [[ -f "$a" ]]; then grep a b | sort >c; fi\n' * 300 + "last\n"
    assert commands.parse(script).commands[-1].name == "last"


def test_a_long_block_is_read_to_its_end():
    script = "for seed in 1 2; do\n" + "  # A step.\n  python train.py --epochs 10\n" * 900 + "done\nlast\n"
    assert commands.parse(script).commands[-1].name == "last"


def test_a_key_type_of_any_length_is_not_searched_for():
    with pytest.raises(ValidationError, match="No public key"):
        key_formats.parse("@ssh-rsa" * 4000 + "x" * 70 + " AAAA")


def test_a_key_in_thousands_of_words_is_given_up_on(monkeypatch):
    tried = []
    monkeypatch.setattr(key_formats, "_decode_key", tried.append)
    with pytest.raises(ValidationError, match="damaged"):
        key_formats.parse("ssh-rsa AAAA" + "\n1" * 15_000)
    assert len(tried) < 1000


def test_a_line_of_many_addresses_is_not_counted_through_for_each():
    counted = []

    class Line(str):
        def count(self, what):
            counted.append(what)
            return super().count(what)

    assert len(list(roster.people._mailboxes(Line("a@example.edu " * 100)))) == 100
    assert len(counted) == 1


@pytest.mark.parametrize("line", ["{blank}", "execve(): {number}"])
def test_no_rule_runs_on_over_the_lines_of_a_log(line):
    blanks = (f"{number:014b}".replace("0", " ").replace("1", "\t") for number in range(13_000))
    log = "\n".join(line.format(blank=blank, number=number) for number, blank in enumerate(blanks))
    assert engine.diagnose(f"{log}\nKilled\n", BOOK, failed=True).cause == "host-out-of-memory"
