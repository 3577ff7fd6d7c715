"""The examples and the manual's code blocks run."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from matplotlib import pyplot
from pgenvs.agents.experiments.cli import main
from pgenvs.agents.registry import AGENTS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_example(path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(path), "--quick"])
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as stop:
        assert not stop.code
    pyplot.close("all")


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_each_example_draws_a_figure(path, here, monkeypatch):
    run_example(path, monkeypatch)
    assert list(here.rglob("*.png"))


@pytest.mark.parametrize(
    "library", ["sb3", *(pytest.param(name, marks=pytest.mark.libraries) for name in ("tianshou", "torchrl"))]
)
def test_other_libraries_improve_on_the_zero_gain(library, here, monkeypatch, capsys):
    run_example(ROOT / f"examples/libraries/with_{library}.py", monkeypatch)
    assert float(re.findall(r"exact gap.* ([\d.]+)%", capsys.readouterr().out)[-1]) < 290


def test_the_single_file_ppo_passes_its_audit(here, monkeypatch):
    run_example(ROOT / "examples/libraries/single_file_ppo.py", monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.stem)
def test_code_blocks_run_and_links_resolve(page, here, monkeypatch):
    """Python and `pgenvs` blocks run in order. A block that starts with "# NAME.EXT" is saved as that file."""
    monkeypatch.syspath_prepend(here)
    text, names = page.read_text("utf-8"), {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if name := re.match(r"# (\w+\.\w+)\n", code):
            (here / name[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, names)
        elif language == "bash" and code.startswith("pgenvs"):
            for line in code.splitlines():
                assert main(shlex.split(line, comments=True)[1:]) == 0
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists()


def test_every_agent_has_a_row_in_the_manual():
    rows = re.findall(r"^\| `([\w-]+)` \|", (ROOT / "docs/agents.md").read_text("utf-8"), re.MULTILINE)
    assert set(AGENTS) <= set(rows)
