"""Helpers for messages that quote what somebody else wrote."""

import difflib
import re
from collections.abc import Iterable

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey instead of showing."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The fix for an unknown word: the nearest choice, or all of them."""
    by_lower = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f"did you mean {by_lower[close[0]]!r}?"
    return f"use one of: {brief(by_lower.values(), 30)}" if by_lower else "there is none to choose from"


def brief(items: Iterable[str], most: int = 6) -> str:
    """A comma-separated list that stays short however many items there are."""
    listed = list(items)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
