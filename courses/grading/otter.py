"""Otter gives no points to a hand-in with two notebooks, as a correction or a stray click in JupyterLab leaves it."""

import json
import re

from courses.handin import copies
from courses.models import Assignment

_CORRECTED = re.compile(r"-corrected(-\d+)?(?=\.ipynb$)")


def notebook_to_grade(assignment: Assignment, archive: bytes) -> str:
    """Return the notebook that holds the student's work, or nothing unless the hand-in has several at its top.

    That is the assignment's own or a corrected one, whichever has more lines of the student's. Another is taken only if
    they have written in neither.
    """
    books = {file.path: file.content for file in copies.files_in(archive) if re.fullmatch(r"[^/]+\.ipynb", file.path)}
    if len(books) < 2:
        return ""
    starters = dict(assignment.files.filter(path__endswith=".ipynb").values_list("path", "content"))
    given = {line for content in starters.values() for line in _lines_of_code(bytes(content))}
    expected = {assignment.notebook} if assignment.notebook else set(starters)

    def rank(path: str) -> tuple[bool, int, bool]:
        written = len(_lines_of_code(books[path]) - given)
        return bool(written) and _CORRECTED.sub("", path) in expected, written, path in expected

    return max(sorted(books), key=rank)


def _lines_of_code(content: bytes) -> set[str]:
    try:
        sources = ["".join(cell["source"]) for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
    except (ValueError, RecursionError, KeyError, TypeError):
        return set()
    return {line.strip() for source in sources for line in source.splitlines()} - {""}
