"""Parse a list of packages as people give it: typed, a requirements.txt or an environment.yml."""

import re
import unicodedata
from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from schedulers.slurm.script import normalise

MAX_BYTES = 256 * 1024
_OPERATOR = r"(?:===?|~=|!=|<=|>=|<|>|=)"
_BOUND = rf"{_OPERATOR}(?:\d++!(?!=))?[\w.*+-]++"
_SIMPLE = re.compile(rf"(?:[\w-]++::)?[A-Za-z0-9][\w.-]*+(?:\[[\w,.-]++\])?(?:{_BOUND}(?:[,|]?{_BOUND})*+)?", re.ASCII)
_FOR_PIP = re.compile(
    r"--?[a-z]|[./~]|[a-z+]+://|[\w.\[\],-]+\s*(?:@\s*\S|[^;]*;\s*\(?\s*(?:python|sys|platform|os|impl|extra))",
    re.ASCII,
)
_COMMAND = re.compile(r"[!%$ ]*(?:python3? -m )?(?:pip3?|conda|mamba) install ")
_OPTION = re.compile(
    r"(?<!\S)(-[cif]|--(?:channel|index-url|extra-index-url|find-links))[ =]\s*(\S+)"
    r"|(?<!\S)(?:-[yUq]|--yes|--upgrade)(?!\S)"
)


@dataclass(frozen=True)
class Packages:
    kind: str  # This is list, requirements (pip's options, addresses or markers), or yaml.
    lines: tuple[str, ...]
    channels: tuple[str, ...] = ()  # These come from a pasted conda command.

    @property
    def for_pip(self) -> str:
        """Return the list as pip takes it. conda writes one = where pip writes two."""
        if self.kind != "list":
            return "\n".join(self.lines)
        return "\n".join(re.sub(r"^([\w.-]+)=([\w.]+)$", r"\1==\2.*", line) for line in self.lines)


def parse(text: str) -> Packages:
    text = normalise(text).replace("\u00a0", " ")
    if len(text) > MAX_BYTES or any(unicodedata.category(char) in ("Cc", "Cs") and char not in "\n\t" for char in text):
        raise ValidationError(_("This is not a list of packages. Give a text file of up to 256 KB."))
    if re.search(r"^dependencies\s*:", text, re.MULTILINE):
        # The name and the place come from the form.
        return Packages("yaml", tuple(line for line in text.splitlines() if not line.startswith(("name:", "prefix:"))))
    kind, lines, channels = "list", [], []
    for number, written in enumerate(text.replace("\\\n", " ").splitlines(), start=1):
        line = re.sub(r"(^|\s)#.*", "", written[:5000]).strip()
        if command := _COMMAND.match(line):
            for option, value in (found for found in _OPTION.findall(line) if found[0]):
                if option in ("-c", "--channel"):
                    channels.append(value)
                else:
                    kind = "requirements"
                    lines.append(f"{option} {value}")
            line = _OPTION.sub("", line[command.end() :]).strip()
        words = re.split(
            rf"(?:\s|;|,(?!{_OPERATOR})(?![^\[]*\]))+", re.sub(rf"(?<!\s)\s*({_OPERATOR})\s*", r"\1", line)
        )
        words = [word.strip("'\"") for word in words if word]
        if _FOR_PIP.match(line) or " --hash" in line:
            kind = "requirements"
            lines.append(line)
        elif all(_SIMPLE.fullmatch(word) and not re.fullmatch(r"[\d.]+", word) for word in words):
            lines += words
        else:
            message = _("Line %(line)d: “%(text)s” is not a package. Write names such as numpy or torch==2.5.1.")
            raise ValidationError(message % {"line": number, "text": line[:60]})
    return Packages(kind, tuple(lines), tuple(channels))
