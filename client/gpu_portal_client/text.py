"""This is the one place where the bytes of someone's file become text. The server uses it too."""

from collections.abc import Iterable
from dataclasses import dataclass

UNICODE = {
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8 with a byte-order mark",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16, little-endian",
    "utf-16-be": "UTF-16, big-endian",
    "utf-32": "UTF-32",
}
WESTERN = "cp1252"
# Code pages that put other letters in the place of common Western ones are left out. A few accents cannot tell them
# apart, and with Windows-1250 here Muñoz would often become Muńoz.
CODE_PAGES = {
    WESTERN: "Western (Windows-1252)",
    "cp1254": "Turkish (Windows-1254)",
    "cp1251": "Cyrillic (Windows-1251)",
    "gb18030": "Simplified Chinese (GBK, GB 18030)",
    "big5hkscs": "Traditional Chinese (Big5)",
    "cp932": "Japanese (Shift-JIS)",
    "cp949": "Korean (EUC-KR)",
}


@dataclass(frozen=True)
class Decoded:
    text: str  # It has no byte-order mark.
    encoding: str
    is_certain: bool  # Unicode can be recognised. A code page can only be guessed, from how the text looks.

    @property
    def encoding_name(self) -> str:
        return (UNICODE | CODE_PAGES)[self.encoding]


def read(data: bytes, code_pages: Iterable[str] = (WESTERN,)) -> Decoded:
    """Give more code pages only where the reader can correct a guess: a pasted dash and a letter pass for Japanese."""
    import chardet  # It takes 0.1 s to load, which most commands never need.

    candidates = ["ascii", *UNICODE, *code_pages]
    found = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, include_encodings=candidates)["encoding"]
    # The library names no encoding for a code page with many control characters, as in a coloured log.
    encoding = "utf-8" if found not in UNICODE and data.isascii() else found or WESTERN
    text = data.decode(encoding, errors="replace")
    is_whole = text == data.decode(encoding, errors="ignore")
    return Decoded(text, encoding, is_certain=is_whole and encoding in UNICODE)


def decode(data: bytes) -> str:
    return read(data).text
