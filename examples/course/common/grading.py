"""Run a student's program apart from the tests, and write the results. Both graders use this."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

SECONDS = 120


class Wrong(Exception):
    """A test has failed. The text says why, and is shown with that test."""


def ask(command: list[str], question: str) -> str:
    """Return what the student's program prints. It gets the question, and cannot see the tests or the results."""
    try:
        done = subprocess.run(["as-student", *command], input=question.encode(), capture_output=True, timeout=SECONDS)
    except subprocess.TimeoutExpired:
        raise Wrong(f"It took more than {SECONDS} seconds.") from None
    if done.returncode:
        raise Wrong(f"It ended with an error:\n{done.stderr.decode(errors='replace')[-2000:]}")
    return done.stdout.decode(errors="replace")


def grade(visible: dict[str, tuple[int, Callable[[], str]]], hidden: dict[str, tuple[int, Callable[[], str]]]) -> None:
    """Run the tests, which are given by name with their points.

    The hidden ones run last. Otherwise a program could save their questions, and print them in a visible test.
    """
    results = []
    for visibility, tests in (("visible", visible), ("after_published", hidden)):
        for name, (points, test) in tests.items():
            try:
                outcome = {"output": test(), "score": points}
            except Wrong as error:
                outcome = {"output": str(error), "score": 0}
            results.append({"name": name, "max_score": points, "visibility": visibility, **outcome})
    Path("/autograder/results/results.json").write_text(json.dumps({"tests": results}))
