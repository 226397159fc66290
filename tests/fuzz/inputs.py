"""Damaged samples, and swollen ones."""

import time

from hypothesis import strategies as st

SMALL, LARGE = 7_000, 28_000  # The larger still passes every parser's limit of size.
NUMBER = b"<N>"
NOTICED_SECONDS = 0.04
SLOW_SECONDS = 1  # Too long for the large input, however it grows.
STEEP = 9  # Four times the input may take this many times as long. Quadratic work takes 16.


@st.composite
def damaged(draw, target):
    samples, pieces = st.sampled_from(target.samples), st.sampled_from(target.pieces)
    data = draw(samples)
    for _ in range(draw(st.integers(1, 8))):
        at = draw(st.integers(0, 2**32)) * 2_654_435_761 % (len(data) + 1)  # Spread out: small numbers are favoured.
        cut, new = draw(st.sampled_from([0, 0, 0, 1, 2, 8, 40, 10**6])), draw(pieces)
        match draw(st.integers(0, 7)):
            case 0:
                new = draw(st.binary(max_size=6))
            case 1:
                new = draw(st.text(max_size=6)).encode()
            case 2:
                new = draw(samples)[at : at + 200]
            case 3:
                new *= draw(st.sampled_from([0, 2, 50, 5000 // len(new)]))
        data = data[:at] + new + data[at + cut :]
    return data


def swelling(target, random):
    """What comes before, a piece to repeat, and what comes after."""
    data = random.choice(target.samples)
    at = random.choice([0, len(data), *(random.randrange(len(data) + 1) for _ in range(4))])
    own = data[at : at + random.choice([1, 2, 5, 20, 80])]
    piece = b"".join(random.choices(target.pieces, k=random.choice([1, 1, 2, 3])))
    if random.random() < 0.2:  # Long lines, which `growth` makes differ from each other.
        piece = piece * (600 // len(piece)) + NUMBER + b"\n"
    return data[:at], own if own and random.random() < 0.25 else piece, data[at:] * (random.random() < 0.7)


def growth(target, before, piece, after):
    """CPU seconds for the large input, if they are out of proportion to those for the small one."""

    def seconds(size):
        middle = b"".join(piece.replace(NUMBER, b"%d" % each) for each in range(size // len(piece)))
        began = time.process_time()
        target.check(before + middle + after)
        return time.process_time() - began

    def is_steep():
        large = seconds(LARGE)
        return (large > SLOW_SECONDS or (large > NOTICED_SECONDS and large > STEEP * seconds(SMALL))) and large

    return is_steep() and is_steep()
