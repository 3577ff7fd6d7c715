"""Suites, stored baselines, aggregates, sweeps and the tables for a paper."""

import csv
import json
import math
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import LQG, LQR
from pgenvs.agents import ARS, compare, report
from pgenvs.agents.experiments import figures, paper, suites
from pgenvs.agents.experiments.aggregate import THRESHOLDS, aggregates
from pgenvs.agents.experiments.cli import main
from pgenvs.agents.experiments.study import make_study, with_defaults

STANDARD = suites.SUITES["standard"]
QUIET = {"workers": 1, "quiet": True}


def test_the_released_suite_is_unchanged_and_has_its_baselines():
    assert STANDARD.stamp == {"name": "standard", "version": 1, "digest": "55c41233e9a3"}
    stored = suites.read_baselines(STANDARD.path, STANDARD.stamp)
    assert stored.keys() == {"reinforce", "ars", "ppo", "sac"}
    budgets = {problem.difficulty: problem.steps for problem in STANDARD.problems}
    for baseline in stored.values():
        assert {"pgenvs", "torch", "stable-baselines3"} <= baseline["versions"].keys()
        for env, own in baseline["envs"].items():
            assert len(own["runs"]) == STANDARD.seeds
            assert all(0.8 * budgets[env] < run["steps"][-1] <= budgets[env] for run in own["runs"])


def test_a_stored_baseline_is_what_training_it_again_gives(here):
    entry = STANDARD.problems[0].entry()
    runs = suites.read_baselines(STANDARD.path, STANDARD.stamp)["ars"]["envs"][entry["label"]]["runs"]
    (summary,) = compare(entry, "ars", seeds=STANDARD.seeds, **QUIET).summaries
    assert summary.median == pytest.approx(np.median([float(run["values"][-1]) for run in runs]), rel=1e-3)


def test_the_manual_shows_the_stored_baselines(here):
    table = (compare(suite="standard", **QUIET).folder / "table.md").read_text("utf-8")
    rows = [row.split(" | ", 1) for row in re.sub(r" \[.*?\]", "", table).splitlines() if row.startswith("| ")][1:]
    manual = (Path(__file__).parents[2] / "docs/comparisons.md").read_text("utf-8").splitlines()
    assert len(rows) > len(STANDARD.problems)
    for name, cells in rows:
        assert any(line.startswith(name) and line.endswith(cells) for line in manual), name


@pytest.fixture
def small(here, monkeypatch):
    """The standard suite, cut down to two problems. SAC's baseline has only one of them."""
    suite = STANDARD._replace(problems=STANDARD.problems[:2])
    content = json.loads(STANDARD.path.read_text("utf-8")) | {"suite": suite.stamp}
    del content["agents"]["sac"]["envs"]["instability"]
    monkeypatch.setitem(suites.SUITES, "standard", suite)
    monkeypatch.setattr(suites, "FOLDER", here)
    suite.path.write_text(json.dumps(content), "utf-8")
    return suite


def test_an_agent_gets_its_row_beside_the_baselines_and_keeps_them(small, here, capsys):
    assert main(["compare", "--suite", "standard", "--agents", "lspi", "--out", "study", "--workers", "1"]) == 0
    assert "standard suite of pgenvs, version 1" in capsys.readouterr().out
    assert len(list((here / "study/runs").iterdir())) == 2 * small.seeds
    table = (here / "study/table.md").read_text("utf-8")
    assert all(word in table for word in ("lspi", "ppo (stored)", "left out", "over 10 minutes", "efficiency on all 2"))
    assert "over 5 seeds" in table
    with (here / "study/aggregate.csv").open() as file:
        ppo = next(row for row in csv.DictReader(file) if row["agent"] == "ppo (stored)")
    cells = {row[1]: row[4:6] for row in (line.split("|") for line in table.splitlines()) if len(row) > 5}
    assert cells["  "] == [" IQM efficiency on all 2 ", " mean efficiency on all 2 "]
    assert [cell.split()[0] for cell in cells[" ppo (stored) "]] == [f"{float(ppo[k]):.3f}" for k in ("iqm", "mean")]
    assert "Steps per run: 40,000 on plain; 100,000 on instability." in table
    small.path.unlink()
    again = report("study", quiet=True)
    assert (here / "study/table.md").read_text("utf-8") == table
    assert [s.steps for s in again.summaries if s.agent == "lspi"] == [40_000, 100_000]
    assert "sac (stored)" not in [each.agent for each in again.aggregates]


class Refuses(ARS):
    def update(self):
        if self.facts.partial_sensors:
            raise RuntimeError("Not this one.")
        super().update()


def test_the_papers_table_keeps_every_caveat(here):
    clipped = {"id": LQR, "clip": True, "action_bound": 1, "label": "clipped"}
    envs = [clipped, {"id": LQG, "label": "sensed"}, {"id": LQR, "plant": "batch-reactor", "label": "unstable"}]
    agents = [Refuses, {"name": "ars", "label": "plain", "policy": "linear"}]
    compare(envs, agents, seeds=2, steps=1500, out="study", **QUIET)
    assert "unfinished" not in (here / "study/table.md").read_text("utf-8")
    (here / "study/runs/env1-agent2-seed1.json").unlink()
    report("study", quiet=True)
    table = (here / "study/table.md").read_text("utf-8")
    rows = {line.split()[1]: line.split(" | ") for line in table.splitlines() if line.startswith("| ")}
    assert "(unfinished: 11 of 12 runs)" in table
    assert rows["clipped"][2].endswith("[\\~] (1 of 2 seeds) |")
    assert rows["sensed"][1] == "failed"
    assert "did not all see the same on sensed." in table
    page = (here / "study/report.html").read_text("utf-8")
    assert "Refuses ended unstable on 2 of 2 seeds.<" in page
    assert "plain ended unstable on 2 of 2 seeds. The defaults" in page
    assert b"/Type3" not in (here / "study/profile.pdf").read_bytes()


def test_baselines_of_another_version_are_not_shown(small, here, monkeypatch):
    newer = small._replace(version=2)
    shutil.copy(small.path, newer.path)
    monkeypatch.setitem(suites.SUITES, "standard", newer)
    assert {s.agent for s in compare(agents="ars", suite="standard", **QUIET).summaries} == {"ars"}


@pytest.mark.parametrize(
    "change",
    [{"seeds": 2}, {"seeds": [1, 2, 3, 4, 5]}, {"steps": 900}, {"envs": LQR}, {"agents": {"name": "ars", "steps": 9}}],
)
def test_a_changed_study_is_not_the_suite(small, change):
    assert make_study(**with_defaults({"suite": "standard", "seeds": 5})).suite == small
    with pytest.warns(UserWarning, match="not the standard suite"):
        study = make_study(**with_defaults({"suite": "standard"} | change))
    assert "suite" not in study.identity()
    assert study.budget(0, 0) == change.get("steps", 9 if "agents" in change else 40_000)


def test_aggregates_by_hand():
    a = {"x": np.array([0, 0, 1, 1.0]), "y": np.array([3, 3, 3, math.inf]), "z": np.zeros(4)}
    everywhere, shared = aggregates({"a": a, "b": {"x": a["x"], "y": a["y"]}})
    assert [each.agent for each in everywhere] == ["a"]
    assert shared[0].mean[0] == pytest.approx((2 + 1 + 0.75) / 8)
    assert shared[0].iqm[0] == pytest.approx((0.5 + 0.5 + 0.25 + 0.25) / 4)
    assert shared[0].mean[1] < shared[0].mean[0] < shared[0].mean[2]
    assert shared[0].profile[0, np.searchsorted(THRESHOLDS, [0.5, 2, 50])].tolist() == [2 / 8, 4 / 8, 7 / 8]
    constant = aggregates({"a": {"x": np.zeros(9), "y": np.ones(9)}})[0][0]
    assert constant.mean == [0.75] * 3  # Envs are not drawn again, only their runs.


def test_swept_settings_are_columns_and_are_drawn(here):
    agents = [{"name": "ars", "sweep": {"step_size": [0.1, 0.3], "version": ["V1", "V2"]}}, "reinforce"]
    compare(LQR, agents, seeds=1, steps=3000, out="study", **QUIET)
    for name in ("results.csv", "summary.csv"):
        with (here / "study" / name).open() as file:
            rows = [(row["swept_step_size"], row["swept_version"]) for row in csv.DictReader(file)]
        assert rows == [("0.1", "V1"), ("0.1", "V2"), ("0.3", "V1"), ("0.3", "V2"), ("", "")]
    assert (here / "study/sensitivity-1.pdf").exists()


def test_labels_stay_text_in_markdown_and_latex():
    table = paper.Table("t", ["", "a|b\n<i>"], [["[x](y) \\input{z} 5% & $_", "∞"]], [])
    assert "| a\\|b \\<i\\> |" in paper.markdown(table)
    assert "[x\\](y)" in paper.markdown(table)
    assert r"{[}x{]}(y) \textbackslash{}input\{z\} 5\% \& \$\_ & $\infty$ \\" in paper.latex(table)


def test_gaps_off_the_scale_are_drawn_in_view_beside_their_own_labels():
    gaps = np.array([math.inf, 1.0, 0.01, 0.0])
    trace = figures.Trace("a", [(np.arange(1, 5), np.tile(gaps, (3, 1)))] * 2, np.zeros(0))
    panel = figures.curves("t", "gap", [trace], None, 0.05).axes[0]
    ticks = {label.get_text(): at for label, at in zip(panel.get_yticklabels(), panel.get_yticks(), strict=True)}
    drawn, (low, high) = panel.lines[0].get_ydata(), panel.get_ylim()
    assert drawn == pytest.approx([ticks["∞"], ticks["100%"], ticks["1%"], ticks["≤ 0.0001%"]])
    assert low < drawn.min() < drawn.max() < high
