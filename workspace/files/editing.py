"""Open a text file for the editor, and save it without changing what was not edited."""

import codecs
import hashlib
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass

from django.utils.translation import gettext as _

from gpu_portal_client import text
from schedulers.errors import Refused
from schedulers.shell.disk import Disk
from workspace.files import reading

# The later ones are never guessed, but a person can choose them. ISO 8859-1 reads and keeps any bytes.
ENCODINGS = {
    **text.UNICODE,
    **text.CODE_PAGES,
    "cp1250": "Central European (Windows-1250)",
    "cp1253": "Greek (Windows-1253)",
    "cp1255": "Hebrew (Windows-1255)",
    "cp1256": "Arabic (Windows-1256)",
    "cp1257": "Baltic (Windows-1257)",
    "cp1258": "Vietnamese (Windows-1258)",
    "cp874": "Thai (Windows-874)",
    "euc_jp": "Japanese (EUC-JP)",
    "koi8-r": "Cyrillic (KOI8-R)",
    "mac-roman": "Western (Mac)",
    "latin-1": "Western (ISO 8859-1)",
}
MISSING = "missing"  # This is the version of a file that is not there.
# Python writes these two in the machine's own byte order, whichever order it read.
_BIG_ENDIAN_MARKS = {"utf-16": codecs.BOM_UTF16_BE, "utf-32": codecs.BOM_UTF32_BE}
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")


@dataclass(frozen=True)
class TextFile:
    data: bytes
    encoding: str
    exists: bool = True

    @property
    def version(self) -> str:
        return hashlib.sha256(self.data).hexdigest() if self.exists else MISSING

    @property
    def encoding_name(self) -> str:
        return ENCODINGS[self.encoding]

    @property
    def is_in_code_page(self) -> bool:
        """Say whether the encoding is a code page, which no file declares, so only a reader can tell if it is right."""
        return self.encoding not in text.UNICODE and not self.data.isascii()

    @property
    def is_readable(self) -> bool:
        with suppress(UnicodeError):
            return "\0" not in self.data.decode(self.encoding)
        return False

    @property
    def has_crlf(self) -> bool:
        """Say whether most lines end in CRLF. A few stray carriage returns do not count, and the editor shows those."""
        saved = self.data.decode(self.encoding, errors="replace")
        return 2 * saved.count("\r\n") > saved.count("\n")

    @property
    def content(self) -> str:
        saved = self.data.decode(self.encoding, errors="replace")
        return saved.replace("\r\n", "\n") if self.has_crlf else saved

    @property
    def sample(self) -> str:
        """Return the text around its first character beyond ASCII."""
        found = re.search(r"\w{0,8}[^\x00-\x7f].{0,20}", self.content[:100_000], re.ASCII)
        return found[0] if found else ""

    def to_bytes(self, content: str) -> bytes:
        if (mark := _BIG_ENDIAN_MARKS.get(self.encoding)) and self.data.startswith(mark):
            return mark + content.encode(f"{self.encoding}-be")
        return content.encode(self.encoding)


def open_file(disk: Disk, path: str, encoding: str = "") -> TextFile:
    data = reading.read_head(disk, path, reading.MAX_TEXT_BYTES + 1)
    if len(data) > reading.MAX_TEXT_BYTES:
        raise not_editable()
    return TextFile(data, encoding if encoding in ENCODINGS else guess_encoding(data))


def reopen_file(disk: Disk, path: str, encoding: str) -> TextFile:
    """Open a file to save it. One that was deleted while it was open is empty, so that it can be made again."""
    try:
        return open_file(disk, path, encoding)
    except FileNotFoundError:
        return TextFile(b"", encoding or "utf-8", exists=False)


def guess_encoding(data: bytes) -> str:
    return text.read(data, text.CODE_PAGES).encoding


def western_sample(file: TextFile) -> str:
    """Return the file's sample as Western text, if the file could be that and would then read differently."""
    western = TextFile(file.data, text.WESTERN)
    return western.sample if file.is_in_code_page and western.is_readable and western.content != file.content else ""


def not_editable() -> Refused:
    return Refused(_("Only text files of up to 1 MB can be edited here. Download this one instead."))


def readings(file: TextFile) -> list[tuple[str, str]]:
    """Return each encoding in which the file is text, labelled with a piece of the file as it reads in it."""
    found = []
    for encoding, name in ENCODINGS.items():
        other = TextFile(file.data, encoding)
        if other.is_readable:
            found.append((encoding, f"{name}: {other.sample}" if other.sample else name))
    return found


def reread(typed: str, old: TextFile, new: TextFile) -> str:
    """Return the editor's text with each line that was not edited as it reads in the new encoding."""
    if typed == old.content:
        return new.content
    lines = dict(zip(old.content.split("\n"), new.content.split("\n"), strict=False))
    return "\n".join(lines.get(line, line) for line in typed.split("\n"))


def encode(file: TextFile, content: str, *, crlf: bool, as_utf8: bool, is_read_rightly: bool) -> bytes:
    """Return the bytes that replace the file's. Raise Refused where they could garble it."""
    values: dict[str, object] = {"encoding": file.encoding_name}
    added = Counter(_BEYOND_ASCII.findall(content)) - Counter(_BEYOND_ASCII.findall(file.content))
    content = re.sub(r"\r?\n", "\r\n", content) if crlf else content
    try:
        data = content.encode() if as_utf8 else file.to_bytes(content)
    except UnicodeEncodeError as error:
        values |= {"character": content[error.start], "line": content.count("\n", 0, error.start) + 1}
        message = _(
            "It was not saved, because %(encoding)s has no “%(character)s”, which is in line %(line)d. Take that "
            "out, choose another encoding, or tick “Save it as UTF-8”."
        )
        raise Refused(message % values) from None
    if file.is_in_code_page and not is_read_rightly and (as_utf8 or added):
        message = _(
            "It was not saved, because %(encoding)s is only a guess, and if that is wrong this would garble the "
            "file. Tick “The text reads rightly”, or choose another encoding."
        )
        raise Refused(message % values)
    if not as_utf8 and file.data and file.is_readable and file.to_bytes(file.data.decode(file.encoding)) != file.data:
        message = _(
            "It was not saved, because %(encoding)s would also change bytes that you did not edit. Choose another "
            "encoding, or tick “Save it as UTF-8”."
        )
        raise Refused(message % values)
    return data
