"""Runs the examples of each page in order, in an empty folder.

`python` blocks share a namespace. In `sh` and `console` blocks every command is run, unless the block needs a
cluster, or the command is one that `.ci/run` runs itself. A `toml` block whose first line is `# name.toml` is
saved under that name, and must be a valid scenario.
"""

import re
import runpy
import shlex
import tomllib
from pathlib import Path

import pytest

import run_scenario
import scenarios

ROOT = Path(__file__).parents[1]
DRAW = runpy.run_path(str(ROOT / "docs/figures/draw.py"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh|console|toml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


def run_commands(code):
    if "dask scheduler" in code:
        return
    for line in re.split(r"\n|&&", code.replace("\\\n", " ")):
        words = shlex.split(line.removeprefix("$ "), comments=True)
        if words and words[0] == "truthbed":
            with pytest.raises(SystemExit) as stopped:
                run_scenario.main(words[1:])
            assert stopped.value.code == 0, line
        elif words:
            assert words[:2] == ["pip", "install"] or shlex.join(words) in (ROOT / ".ci/run").read_text(
                "utf-8"
            ), line


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace, saved = {"__name__": "__main__"}, []
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
        elif language == "toml":
            tomllib.loads(code)
            if name := re.match(r"# (\S+\.toml)", code):
                Path(name[1]).write_text(code, "utf-8")
                saved.append(name[1])
        else:
            run_commands(code)
    for name in saved:
        assert scenarios.load(name).kind


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings], anchor


def test_the_reference_is_up_to_date():
    for path, text in runpy.run_path(str(ROOT / "docs/make_reference.py"))["pages"]().items():
        assert path.read_text("utf-8") == text, "run: python docs/make_reference.py"


@pytest.mark.parametrize("module", DRAW["FIGURES"], ids=lambda module: module.stem)
def test_each_figure_can_be_drawn_and_says_what_is_shown(module):
    def words(drawing):
        return set(re.findall(r">([^<>]*[a-z]{3}[^<>]*)</text>", drawing))

    assert words(DRAW["drawing"](module)) == words(module.with_suffix(".svg").read_text("utf-8"))
