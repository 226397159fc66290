"""How a place in a script is quoted. Each case marks the place with <it>."""

import pytest

from jobs.checks import quoting
from jobs.checks.quoting import Kind, Quoting

CASES = {
    Kind.BARE: ["a <it>", "a=<it>", "# it's\na é/<it>", 'a "$(b <it>)"', "a \\' <it>", "cat <<E\n'\nE\na <it>"],
    Kind.SINGLE: ["cat <<E\na << b << c\nE\na '<it>'", "a '<it>'", "a 'b\n\"<it>'", "a \"$(b '<it>')\"", "a '\\<it>'"],
    Kind.DOUBLE: ['a "<it>"', 'a "it\'s\n$b <it>"', 'a "${b:-"<it>"}"'],
    Kind.PARAMETER: ["a ${b:-<it>}", 'a "${b:-c/<it>}"'],
    Kind.COMMENT: ["a # '<it>", "#SBATCH -J <it>"],
    Kind.DOCUMENT: ["cat <<E\n'<it>'\nE", "cat <<-E\n\t<it> $a\n\tE", "cat <<E\n$a <it>\nE"],
    Kind.LITERAL_DOCUMENT: ["cat <<'E'\n$(a <it>)\nE", "cat <<\\E\n<it>\nE"],
    Kind.UNKNOWN: [
        "a $'<it>'",
        "a $((<it>))",
        "((<it>))",
        "a[<it>]=1",
        "a \\<it>",
        'a "$<it>"',
        'a "b\nc <it>',
        "a 'b\nc <it>",
        "a \"${b:-'<it>'}\"",
        "cat <<E\n`a <it>`\nE",
        "cat <<E\n E\na <it>\nE",
        "a ${b#\\'}\na \"${b:-'}'}\"\na '<it>'",
        "cat <<E\nEx\na <it>\nE",
        "cat <<A <<B\nA\na <it>\nB",
        "function <it> { a; }",
        "a\n" * 30_000 + "b <it>",
        "a $(" * 200 + "b <it>" + ")" * 200,
    ],
}


def at(text):
    start = text.index("<it>")
    return quoting.at(text + "\n", start, start + 4)


@pytest.mark.parametrize("kind", CASES)
def test_the_kind_of_quoting_is_found(kind):
    assert [text[-50:] for text in CASES[kind] if at(text).kind is not kind] == []


def test_what_is_around_the_place_is_found():
    assert at("a `b 'c <it>'`") == Quoting(Kind.SINGLE, in_backticks=True, command="b", quoted="'c word'")
    assert at("a '`' <it>") == at("a \\\n <it>") == Quoting(Kind.BARE, command="a")
    assert at("a=<it> b") == at("a=(b <it>)") == Quoting(Kind.BARE, variable="a")
    assert at("a && <it> b").starts_command
    assert at("python - <<'E'\n<it>\nE").reader == "python - <<'E'"
