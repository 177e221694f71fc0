"""Records what a piece of work learns from the disk, so that its result can be kept for as long as all that holds.

Whatever reads the project on behalf of the analysis must `note` it, and `pipeline/results.py` must know how to ask
again. A function that remembers what it read must note it on every call, as `repeat` does.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The kind of question, and its arguments.
Question = tuple[str, ...]
Answers = dict[Question, str]

# No question is ever answered with this, so a result that rests on it is not kept.
UNSETTLED = "unsettled"

_answers: ContextVar[Answers | None] = ContextVar("answers", default=None)


@contextmanager
def recording() -> Iterator[Answers]:
    """Collects what is noted inside the block, and keeps it from any recording around the block."""
    answers: Answers = {}
    token = _answers.set(answers)
    try:
        yield answers
    finally:
        _answers.reset(token)


def note(question: Question, answer: str | bytes) -> None:
    """An answer in bytes may be long, and is kept as a digest."""
    answers = _answers.get()
    if answers is not None:
        text = answer if isinstance(answer, str) else digest(answer)
        if answers.setdefault(question, text) != text:
            answers[question] = UNSETTLED


def note_failure() -> None:
    """Keeps the result out of the cache, since the next try may fare better."""
    note(("failure",), UNSETTLED)


def repeat(answers: Answers) -> None:
    for question, answer in answers.items():
        note(question, answer)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
