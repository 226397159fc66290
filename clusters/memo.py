"""Lets a page that only reads ask the database each question once, and a crowd of such pages once between them."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

SHARED_SECONDS = 2

T = TypeVar("T")
_answers: ContextVar[dict[Hashable, Any] | None] = ContextVar("answers", default=None)
_is_crowded = ContextVar("is_crowded", default=False)


@contextmanager
def remembering(*, is_crowded: bool = False) -> Iterator[None]:
    answers, crowded = _answers.set({}), _is_crowded.set(is_crowded)
    try:
        yield
    finally:
        _answers.reset(answers)
        _is_crowded.reset(crowded)


def is_crowded() -> bool:
    return _is_crowded.get()


def once(question: Hashable, ask: Callable[[], T]) -> T:
    """Outside `remembering`, it asks each time."""
    answers = _answers.get()
    return ask() if answers is None else _kept(answers, question, ask)


def shared(question: Hashable, ask: Callable[[], T]) -> T:
    """For what is the same for everyone. In a crowd, the answer may be another request's, up to SHARED_SECONDS old."""
    if not is_crowded():
        return once(question, ask)
    return once(question, lambda: _kept(_everyones(time.monotonic() // SHARED_SECONDS), question, ask))


@lru_cache(maxsize=1)
def _everyones(_period: float) -> dict[Hashable, Any]:
    return {}


def _kept(answers: dict[Hashable, Any], question: Hashable, ask: Callable[[], T]) -> T:
    if question not in answers:
        answers[question] = ask()
    answer: T = answers[question]
    return answer
