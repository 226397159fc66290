"""Gives a line its shape, which is the line with 1 for each digit: "step 20 f1 0.5" has the shape "step 11 f1 1.1".

A long log has a few shapes over and over, and a number is in the same place in all the lines of one shape. So the slow
search for names and numbers is made once for a shape, and remembered.
"""

import re
from functools import lru_cache

REMEMBERED = 512
_ONES = bytes.maketrans(b"0123456789", b"1111111111")
# These digits follow a letter, as in top5 or loss_2. The e of 1e-5 and the m of 1m30s follow a number, and are no name.
_IN_A_NAME = re.compile(r"(?<!\d)[^\W\d][/@.\-]{0,3}1[\w/@.\-]*")
_ZERO_DECIMALS = re.compile(r"\.0+(?!\d)")


def of(line: str) -> str:
    """Return the shape. It keeps the digits that have a meaning: those of a name, and the .0 of a whole number."""
    shape = line.encode().translate(_ONES).decode()
    kept = _digits_of_names(shape)
    if _ZERO_DECIMALS.search(line):
        kept += tuple(zeros.span() for zeros in _ZERO_DECIMALS.finditer(line))
    for start, end in kept:
        shape = shape[:start] + line[start:end] + shape[end:]
    return shape


@lru_cache(REMEMBERED)
def _digits_of_names(shape: str) -> tuple[tuple[int, int], ...]:
    return tuple(digits.span() for digits in _IN_A_NAME.finditer(shape))
