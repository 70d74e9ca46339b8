"""Draws the manual's figures: `python docs/figures/draw.py [NAME ...]`.

Each other module here has a function `chart()`, whose chart is saved beside it as NAME.svg.
"""

import runpy
import sys
from pathlib import Path

from scenarios.report.drawing import svg

INCHES = 6.4
NAMESPACES = 'xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
FIGURES = sorted(set(Path(__file__).parent.glob("*.py")) - {Path(__file__)})


def drawing(module: Path) -> str:
    chart = runpy.run_path(str(module))["chart"]()
    return svg(chart, INCHES).replace("<svg", f"<svg {NAMESPACES}", 1)


if __name__ == "__main__":
    for module in FIGURES:
        if module.stem in sys.argv[1:] or len(sys.argv) == 1:
            module.with_suffix(".svg").write_text(drawing(module), "utf-8")
