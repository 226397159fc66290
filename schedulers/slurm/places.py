"""Finds the folders and files that a script names outright. A path in ~ or $HOME is given as starting with ~."""

import re
from dataclasses import dataclass

_MAX_CHARACTERS, _MAX_PLACES = 2**16, 200
_HOME = re.compile(r'"\$(?:HOME|\{HOME\})"|\$(?:HOME\b|\{HOME\})')
_COMMENT = re.compile(r"(?<!\S)#.*")
_ENTERED = re.compile(r"""\b(?:cd|pushd) +(?:-- +)?(?:"([^"$`\n]+)"|'([^'\n]+)'|([^\s;&|()"'$`]++))(?![$"'])""")
_NAMED = re.compile(r"(?<![\w.~/${}+@-])[\w.~/+@-]{1,500}\.[A-Za-z]{1,5}(?![\w./-])")
_PROGRAM = re.compile(r".*\.(?:py|sh|R|jl|m|cu|c|cpp|ipynb)")


@dataclass(frozen=True)
class Places:
    entered: list[str]  # The script changes into these folders.
    named: list[str]  # These words look like the names of files.

    @property
    def programs(self) -> list[str]:
        return [path for path in self.named if _PROGRAM.fullmatch(path)]


def places_in(text: str) -> Places:
    text = _HOME.sub("~", _COMMENT.sub("", text[:_MAX_CHARACTERS]))
    entered = dict.fromkeys("".join(groups) for groups in _ENTERED.findall(text))
    return Places(list(entered)[:_MAX_PLACES], list(dict.fromkeys(_NAMED.findall(text)))[:_MAX_PLACES])
