"""A fingerprint is kept beside a person's secrets, so that a log can be masked once the value itself is gone."""

import hashlib

FILE = ".fingerprints"  # It has one on each line. On Kubernetes, it is a key of the Secret.
MOST = 200
HASHED_LENGTH = 16


def digest(text: str) -> str:
    """Return a short hash of the text's first characters."""
    return hashlib.sha256(text[:HASHED_LENGTH].encode(errors="replace")).hexdigest()[:10]


def of(value: str) -> str:
    return f"{value[:2]} {len(value)} {digest(value)}"


def added(lines: str, value: str) -> str:
    """Return the lines with the value's at the end. Storing one value again and again pushes out no other."""
    new = of(value)
    return "\n".join([*(line for line in lines.splitlines() if line != new), new][-MOST:])


def parse(lines: str) -> frozenset[tuple[str, int, str]]:
    """Return each value's start, length and digest. A damaged line is passed over."""
    return frozenset(
        (words[0], int(words[1][:4]), words[2])
        for words in (line.split(" ") for line in lines.splitlines())
        if len(words) == 3 and len(words[0]) == 2 and words[1].isdecimal()
    )
