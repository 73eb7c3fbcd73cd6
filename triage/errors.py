"""Errors that end a command with one message and an exit status."""

import difflib
from collections.abc import Iterable


class TriageError(Exception):
    """A problem that the message explains in full, with no need for a traceback."""

    exit_status = 2


class NoAnswer(TriageError):
    """The question has no answer: the input does not fail, or the two ends agree."""

    exit_status = 1


class BadInput(TriageError):
    """Bad usage, or an input that cannot be read."""

    exit_status = 2


class ToolMissing(TriageError):
    """A tool could not be found or installed."""

    exit_status = 3


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing when no known word is close."""
    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    return f" Did you mean {by_lower[close[0]]}?" if close else ""
