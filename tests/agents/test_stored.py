"""Files that a release wrote must open in every later one. Never regenerate them."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pgenvs.agents import compare, load, report
from pgenvs.agents.experiments.cli import main
from pgenvs.agents.experiments.folder import read_run

import pgenvs

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_agents_act_as_they_did_and_go_on_learning(path, here):
    action, episodes = (
        json.loads(path.with_name(name).read_text())[path.stem] for name in ("actions.json", "episodes.json")
    )
    load(path).save("again.npz")
    for agent in (load(path), load("again.npz")):
        ones = np.ones(agent.env.observation_space.shape)
        np.testing.assert_allclose(agent.predict(ones)[0], action, rtol=1e-5, atol=1e-7)
        costs = pgenvs.rollout(agent.env, agent, 3, seed=0, horizon=10).cost
        np.testing.assert_allclose(costs, episodes["costs"], rtol=1e-5)
        assert agent.num_timesteps == episodes["steps"]
    assert agent.learn(1).num_timesteps > episodes["steps"]


def test_settings_that_format_1_left_open_are_those_of_its_day():
    sac, ars = load(STORED / "format-1/sac.npz"), load(STORED / "format-1/ars-mlp.npz")
    assert (sac.model.gamma, sac.model.tau, sac.model.policy.net_arch) == (0.95, 0.2, {"pi": [], "qf": [64, 64]})
    assert (ars.perturbation, ars.step_size, ars.learning_rate, ars.policy.hidden) == (0.15, 0.3, None, (16,))


def test_stored_runs_open():
    run = read_run(STORED / "format-1/run.json")[1]
    assert (run.status, run.steps, run.values[0]) == ("ok", [0, 1600], pytest.approx(3.0175, abs=1e-4))


@pytest.mark.parametrize("study", sorted(STORED.glob("*/study")), ids=lambda path: path.parent.name)
def test_the_report_of_a_stored_study_is_rebuilt(study, here):
    folder = shutil.copytree(study, here / "old")
    (folder / "summary.csv").unlink()
    assert main(["report", "old"]) == 0
    then, now = (
        list(csv.DictReader((each / "summary.csv").read_text("utf-8").splitlines())) for each in (study, folder)
    )
    assert [{key: row[key] for key in then[0]} for row in now] == then
    assert {"curves-1.png", "landscape-1.png", "landscape-2.png", "curves-3.png"} <= {p.name for p in folder.iterdir()}
    assert (folder / "study.json").read_bytes() == (study / "study.json").read_bytes()


def test_an_old_study_keeps_its_target_and_takes_no_new_runs(here):
    folder = shutil.copytree(STORED / "format-1/study", here / "old")
    (folder / "report.html").write_text("<th>seconds</th><th>steps to 90%</th>")
    assert report(folder, quiet=True).summaries[0].reached == 0.5  # Its gaps are 79% and 137%.
    with pytest.raises(ValueError, match=r"not mixed.*pgenvs report"):
        compare(seeds=3, out=folder)
