"""The one place where the bytes of someone's file become text. The server uses it too."""

from dataclasses import dataclass

UNICODE = {
    "utf-8": "UTF-8",
    "utf-8-sig": "UTF-8 with a byte-order mark",
    "utf-16": "UTF-16",
    "utf-16-le": "UTF-16, little-endian",
    "utf-16-be": "UTF-16, big-endian",
    "utf-32": "UTF-32",
}
# Code pages that put other letters in the place of common Western ones are left out. A few accents cannot tell them
# apart, and with Windows-1250 here Muñoz would often become Muńoz.
CODE_PAGES = {
    "cp1252": "Western (Windows-1252)",
    "cp1254": "Turkish (Windows-1254)",
    "cp1251": "Cyrillic (Windows-1251)",
    "gb18030": "Simplified Chinese (GBK, GB 18030)",
    "big5hkscs": "Traditional Chinese (Big5)",
    "cp932": "Japanese (Shift-JIS)",
    "cp949": "Korean (EUC-KR)",
}


@dataclass(frozen=True)
class Decoded:
    text: str  # Without its byte-order mark.
    encoding: str
    is_certain: bool  # Unicode can be recognised. A code page can only be guessed, from how the text looks.

    @property
    def encoding_name(self) -> str:
        return (UNICODE | CODE_PAGES)[self.encoding]


def read(data: bytes) -> Decoded:
    import chardet  # It takes 0.1 s to load, which most commands never need.

    candidates = ["ascii", *UNICODE, *CODE_PAGES]
    found = chardet.detect(data, max_bytes=len(data) + 1, compat_names=False, include_encodings=candidates)["encoding"]
    encoding = "utf-8" if found is None or found == "ascii" else found
    text = data.decode(encoding, errors="replace")
    is_whole = text == data.decode(encoding, errors="ignore")
    return Decoded(text, encoding, is_certain=is_whole and (encoding in UNICODE or text.isascii()))


def decode(data: bytes) -> str:
    return read(data).text
