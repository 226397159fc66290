"""Make synthetic pictures: one of four shapes, somewhere on 8 by 8 pixels, under noise. Nothing here was measured."""

import argparse
from random import Random

SIDE, NOISE = 8, 0.22
SHAPES = {
    "plus": ("..#..", "..#..", "#####", "..#..", "..#.."),
    "cross": ("#...#", ".#.#.", "..#..", ".#.#.", "#...#"),
    "square": ("#####", "#...#", "#...#", "#...#", "#####"),
    "diamond": ("..#..", ".#.#.", "#...#", ".#.#.", "..#.."),
}
ABOUT = """This data set is synthetic: a script drew it, and nothing in it was measured.

Each line of train.csv is one picture: its label, and then 8 rows of 8 pixels, each from 0 to 1.
The labels are 0 for a plus, 1 for a cross, 2 for a square and 3 for a diamond.
"""


def pictures(count: int, random: Random) -> list[tuple[int, list[float]]]:
    """Return each picture's label and pixels."""
    labels = [random.randrange(len(SHAPES)) for _picture in range(count)]
    return [(label, _draw(list(SHAPES.values())[label], random)) for label in labels]


def as_csv(rows: list[list[float]]) -> str:
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def labelled(count: int, random: Random) -> str:
    return as_csv([[label, *pixels] for label, pixels in pictures(count, random)])


def _draw(shape: tuple[str, ...], random: Random) -> list[float]:
    top, left = (random.randrange(SIDE - len(shape) + 1) for _axis in range(2))
    ink = {(top + y, left + x) for y, line in enumerate(shape) for x, mark in enumerate(line) if mark == "#"}
    levels = (0.75 if (y, x) in ink else 0.25 for y in range(SIDE) for x in range(SIDE))
    return [round(min(max(random.gauss(level, NOISE), 0), 1), 2) for level in levels]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many pictures to print, as CSV")
    parser.add_argument("--seed")
    given = parser.parse_args()
    print(labelled(given.count, Random(given.seed)), end="")
