"""The exception for invalid input, and helpers for its messages."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """Input that the user supplied is invalid. The message names the cause."""


def suggest_names(text: str, names: Iterable[str]) -> str:
    """Return a sentence with up to three of `names` that are closest to `text`, or "" if none is close."""
    by_casefold = {name.casefold(): name for name in sorted(names)}
    matches = difflib.get_close_matches(text.casefold(), by_casefold, n=3, cutoff=0.3)
    return f" Nearest: {', '.join(repr(by_casefold[name]) for name in matches)}." if matches else ""


def import_extra(module: str, extra: str, feature: str = "This") -> Any:
    """Import `module`, which the optional dependency group `extra` provides.

    Raises InputError, with `feature` and the install command, if it is missing.
    """
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f'{feature} needs {module}. In the ontoleaf checkout, run: pip install ".[{extra}]"') from None


def format_count(count: float, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural s unless it is 1."""
    return f"{count:.0f} {noun}{'' if count == 1 else 's'}"
