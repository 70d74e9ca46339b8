"""Bad input as the app shows it: the command's message, with its options as buttons and fields."""

import os
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

from sim.core.errors import InputError, Option

FAULT = "Truthbed met a fault of its own, and nothing was lost. The window that started it has the details."
PLACEHOLDER = "YOURS"
"""What a message writes for a value that only the user knows."""


def in_words(key: str) -> str:
    """A key or one of its choices, as a label."""
    return key.replace("_", " ").capitalize()


def as_sentence(message: str) -> str:
    """A message with a capital letter, unless it starts with the name of a file."""
    return message if "." in message.partition(" ")[0] else message[:1].upper() + message[1:]


def option_label(option: Option) -> str:
    """An option as its field or button is labelled."""
    name = in_words(option.key.rpartition(".")[2])
    value = str(option.value)
    if option.value is None or option.value is True:
        return name
    if PLACEHOLDER in value:
        return in_words(value.partition("=")[0])
    is_choice = option.key in ("dates", "decimal", "suspect_rows", "episodes", "recorded")
    return f"{name}: {value.replace('_', ' ') if is_choice else value.replace('=', ' is ', 1)}"


@dataclass(frozen=True)
class Problem:
    """`form` is the one that caused it, if any did; `key` is the scenario's key at fault."""

    message: str
    key: str = ""
    options: tuple[Option, ...] = ()
    form: str = ""
    scenario: str = ""

    @classmethod
    def of(cls, error: Exception, folder: Path) -> "Problem":
        """The error, without the folders that the user never chose, and never as a traceback."""
        if isinstance(error, OSError):
            return cls(
                f"A file could not be used ({error.strerror}). Close it, or free some space, and try again."
            )
        if not isinstance(error, InputError):
            traceback.print_exception(error)
            return cls(FAULT)
        message = error.message(lambda option: f"“{option_label(option)}”")
        for prefix in (folder / "uploads", folder):
            message = message.replace(f"{prefix}{os.sep}", "")
        return cls(message, error.key, tuple(error.options))

    def in_form(self, form: str) -> "Problem":
        """The problem as it stands beside a field, which needs no key to say where it is."""
        return replace(self, form=form, message=self.message.removeprefix(f"{self.key}: "))

    def is_about(self, name: str) -> bool:
        """Whether the key at fault ends with this field's, or the field is a what-if's one value."""
        return f".{self.key}".endswith(f".{name}") or (name == "value" and self.key.startswith("what_if"))

    @property
    def answers(self) -> list[Option]:
        """The options that are whole answers, and so can be buttons."""
        return [
            option
            for option in self.options
            if option.value is not None and PLACEHOLDER not in str(option.value)
        ]
