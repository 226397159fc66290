"""An act on many people or jobs reports what became of each."""

from typing import Literal, NamedTuple


class Outcome(NamedTuple):
    subject: str
    result: Literal["done", "unconfirmed", "unchanged", "untried"]
    words: str
    url: str = ""
