"""Turns an outcome into a page."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import tomli_w
from markupsafe import Markup

from scenarios.report.charts import Chart
from scenarios.report.disclosure import shareable_command, shareable_settings
from scenarios.report.numbers import cell
from scenarios.report.outcome import Figure, Grid, Outcome

INCHES_ALONE, INCHES_BESIDE_OTHERS = 5.6, 3.9
INCHES_WIDE = 9.6

ChartElement = Callable[[Chart, int], Markup]
"""Gives a chart's HTML, from the chart and the number of panels in its figure."""


def drawn_chart(chart: Chart, panels: int) -> Markup:
    """A chart as inline SVG, whose text matplotlib has escaped."""
    # matplotlib is slow to import, and the app draws its own charts.
    from scenarios.report import drawing

    width = INCHES_ALONE if panels == 1 else INCHES_BESIDE_OTHERS
    return Markup(drawing.svg(chart, INCHES_WIDE if chart.wide else width))


def _render(template: str, outcome: Outcome, chart_element: ChartElement, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(chart_element=chart_element, cell=cell)
    environment.tests.update(
        figure=lambda block: isinstance(block, Figure), grid=lambda block: isinstance(block, Grid)
    )
    checks = outcome.checks.sort_values("passed", kind="stable").to_dict("records")
    return environment.get_template(template).render(outcome=outcome, checks=checks, **values)


def render_body(outcome: Outcome, chart_element: ChartElement) -> str:
    """The answer, sections and checks, for a front end that has its own page and charts."""
    return _render("body.html", outcome, chart_element, scenario={})


def render(
    outcome: Outcome,
    heading: Mapping[str, Any],
    settings: Mapping[str, Any],
    command: str,
    versions: Mapping[str, str],
) -> str:
    """The report's HTML. `heading` has the scenario's `title`, `description` and `seed`."""
    return _render(
        "page.html",
        outcome,
        drawn_chart,
        scenario=heading,
        command=shareable_command(command),
        settings=tomli_w.dumps(shareable_settings(dict(settings))),
        versions=versions,
    )
