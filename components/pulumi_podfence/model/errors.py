"""The failures that are shown to a user as a message, each with its exit status."""

from collections.abc import Iterable
from typing import NamedTuple

Path = tuple[str | int, ...]


class PodfenceError(Exception):
    """A failure that needs no traceback."""

    exit_status = 1


class Problem(NamedTuple):
    """One fault in the input: where it is, and how to mend it."""

    path: Path
    message: str
    place: str = ""

    def __str__(self) -> str:
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path).lstrip(".")
        return ": ".join(part for part in (self.place, path, self.message) if part)


class InputError(PodfenceError):
    """The input is wrong, or asks for an object that is someone else's."""

    exit_status = 2

    def __init__(self, problems: str | Iterable[Problem]) -> None:
        self.problems = [Problem((), problems)] if isinstance(problems, str) else list(dict.fromkeys(problems))
        lines = [str(problem) for problem in self.problems]
        super().__init__(lines[0] if len(lines) == 1 else "\n  ".join([f"{len(lines)} problems:", *lines]))


class Unavailable(PodfenceError):
    """Something that we need could not be found out."""

    exit_status = 3


class BrokenExpectation(PodfenceError):
    """The policies would not do what `podfence:expect` says."""
