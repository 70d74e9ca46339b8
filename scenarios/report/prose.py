"""A report's sentences, which live in a template beside the code that supplies their figures."""

from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2

from scenarios.report import numbers
from sim.core.errors import listing, plural


def counted(count: float, noun: str) -> str:
    """A count with its noun, as `1 bed` or `1,200 people`."""
    return f"{count:,.0f} {plural(noun, count)}"


def series(items: Any, last: str = "and") -> str:
    """Items as a sentence lists them: `a, b and c`."""
    *first, final = [str(item) for item in items] or [""]
    return f"{', '.join(first)} {last} {final}" if first else final


class Prose:
    """The macros of the template beside a module: `prose("answer", fit=fit)` is one as plain text.

    Runs of white space become one space, so a template may be laid out freely. The page escapes the text.
    """

    def __init__(self, module_file: str, template: str = "prose.jinja") -> None:
        self.path = Path(module_file).with_name(template)

    @cached_property
    def _macros(self) -> Any:
        environment = jinja2.Environment(undefined=jinja2.StrictUndefined)
        formats = (numbers.number, numbers.percent, numbers.span, numbers.with_interval, numbers.interval)
        for helper in (*formats, counted, series, listing, plural):
            environment.filters[helper.__name__] = helper
        return environment.from_string(self.path.read_text("utf-8")).module

    def __call__(self, macro: str, /, **values: Any) -> str:
        return " ".join(getattr(self._macros, macro)(**values).split())
