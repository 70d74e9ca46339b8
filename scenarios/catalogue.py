"""The shipped presets. Light enough for `truthbed list` to answer at once."""

import tomllib
from pathlib import Path

from sim.core.errors import InputError, suggest

PRESETS = Path(__file__).with_name("presets")


def presets() -> dict[str, str]:
    """Each preset's title, by name."""
    return {
        path.stem: tomllib.loads(path.read_text("utf-8"))["title"] for path in sorted(PRESETS.glob("*.toml"))
    }


def find(name_or_path: str | Path) -> Path:
    """The file of a scenario: the user's, or a preset's."""
    for path in (Path(name_or_path), PRESETS / f"{name_or_path}.toml"):
        if path.is_file():
            return path
    raise InputError(
        f"There is no scenario file or preset '{name_or_path}'.", suggest(str(name_or_path), presets())
    )
