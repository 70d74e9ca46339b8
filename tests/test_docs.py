"""Runs the examples of each page in order, in an empty folder.

`python` blocks share a namespace. In `sh` blocks, lines that start with `truthbed` are run.
A `toml` block whose first line is `# name.toml` is saved under that name, and must be a valid scenario.
"""

import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import scenarios

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh|toml)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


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
            for line in re.findall(r"^truthbed (.*)", code.replace("\\\n", " "), re.M):
                command = [sys.executable, ROOT / "run_scenario.py", *shlex.split(line, comments=True)]
                done = subprocess.run(command, capture_output=True, text=True)
                assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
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
