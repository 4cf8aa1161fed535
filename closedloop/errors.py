"""Errors that a user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches


class ScenarioError(ValueError):
    """Bad input. The message says what is wrong and how to mend it."""

    def __init__(self, message: str, place: str | None = None) -> None:
        super().__init__(f"{place}: {message}" if place else message)
        self.problem, self.place = message, place


class UnsupportedError(ScenarioError):
    """A method cannot handle a valid scenario."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest of `choices`, or lists them."""
    known = list(choices)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {', '.join(known[:20])}{', ...' if len(known) > 20 else ''}."


def shorten(value: object, length: int = 60) -> str:
    """The user's text, cut to fit in a message."""
    text = " ".join(str(value).split())
    return text if len(text) <= length else text[: length - 3] + "..."
