"""The error that bad input raises, with a message that a user can act on."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """Bad input. The message names the place and the remedy."""


def suggest(word: str, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest choice, or lists the choices."""
    names = {str(choice).lower(): str(choice) for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), names, n=1):
        return f"Did you mean '{names[nearest[0]]}'?"
    return f"Choose from: {listing(names.values(), 12)}." if names else "There are none to choose from."


def listing(items: Iterable[object], most: int = 5) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
