"""Text files as people save them."""

import codecs

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def encoding_of(data: bytes) -> str:
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    start = data[:400]
    for name, high in (("utf-16-le", start[1::2]), ("utf-16-be", start[::2])):
        if len(high) > 1 and high.count(0) > 0.7 * len(high) and start.count(0) < 0.6 * len(start):
            return name
    for name in ("utf-8", "cp1252"):
        try:
            codecs.getincrementaldecoder(name)().decode(data, final=len(data) < 4096)  # A long one may be cut short.
        except UnicodeDecodeError:
            continue
        return name
    return "latin-1"


def decode(data: bytes) -> str:
    """A byte-order mark stays, as U+FEFF."""
    return data.decode(encoding_of(data), errors="replace")
