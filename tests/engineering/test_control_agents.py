"""Agents, files, reports and the command on control problems."""

import csv

import gymnasium as gym
import numpy as np
import pytest
from helpers import LQG, LQR
from pgenvs.agents import ARS, REINFORCE, compare, load, make_agent, plot_responses, report
from pgenvs.agents.experiments.cli import main
from pgenvs.agents.registry import AGENTS

import pgenvs

MASK = np.array([[1, 1, 1, 0], [0, 0, 1, 1]], bool)
SPRINGS = [{"A": [[0, 1], [-k, -0.2]], "B": [0, gain], "dt": 0.2} for k, gain in ((0.5, 1.4), (2, 0.7), (1, 1))]
PROBLEMS = {
    "tracking": {"id": LQR, "plant": "chain", "track": [1], "integral": True, "delay": 1},
    "mask": {"id": LQR, "mask": MASK},
    "pi": {"id": LQG, "num": [1], "den": [1, 3, 2], "dt": 0.2, "R": 0.05, "Sigma0": 0, "pid": "PI"},
    "set": {"id": LQR, "plant": SPRINGS},
    "terminal": {"id": LQR, "horizon": 20, "Qf": 5},
}


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_defaults_come_close_and_the_agent_is_saved_with_its_problem(name, kind, here):
    env = gym.make(**PROBLEMS[name])
    agent = kind(env, seed=0).learn(400_000)
    gap = pgenvs.optimality_gap(env, agent).gap
    assert -1e-6 < gap < 0.02
    agent.save("agent.npz")
    again = load("agent.npz")
    assert pgenvs.optimality_gap(again.env, again).gap == pytest.approx(gap, abs=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_reinforce_does_not_wander_off_into_saturation(seed):
    env = gym.make(LQR, clip=True, action_bound=0.6)
    best = pgenvs.rollout(env, env.unwrapped.local_oracle.optimum().K, 512, seed=0).cost.mean()
    agent = REINFORCE(env, seed=seed).learn(20_000)
    for _ in range(8):
        assert pgenvs.rollout(env, agent.learn(10_000), 512, seed=0).cost.mean() < 1.1 * best


def test_an_estimator_without_a_baseline_keeps_its_long_steps_under_limits():
    env = gym.make(LQR, clip=True, action_bound=0.5)
    gaps = [pgenvs.optimality_gap(env, REINFORCE(env, seed=s, estimator="cost-to-go").learn(3e5)).gap for s in range(3)]
    assert np.median(gaps) < 0.45


@pytest.mark.parametrize("name", AGENTS)
def test_every_agent_obeys_a_mask(name):
    env = gym.make(LQR, mask=MASK)
    agent = make_agent(name, env, seed=0).learn({"sac": 1200, "ppo": 3000, "a2c": 3000, "trpo": 5000}.get(name, 12_000))
    assert not agent.K[~MASK].any()
    assert agent.K[MASK].any()
    assert pgenvs.optimality_gap(env, agent).against == "best known"


@pytest.mark.parametrize(
    ("name", "settings"), [("ars", {"policy": "mlp"}), ("ars", {"K0": np.ones((2, 4))}), ("ppo", {"tuned": False})]
)
def test_what_cannot_obey_a_mask_is_refused(name, settings):
    with pytest.raises(ValueError, match="mask"):
        make_agent(name, gym.make(LQR, mask=MASK), **settings)


def test_a_report_has_margins_and_can_be_rebuilt(here):
    envs = [each | {"label": name} for name, each in PROBLEMS.items() if name in ("pi", "set", "terminal")] + [
        {"id": LQR, "clip": True, "action_bound": 1}
    ]
    result = compare(envs, "ars", seeds=1, steps=4000, workers=1, out="study", quiet=True)
    assert [s.against for s in result.summaries] == ["best known", "best known", "optimum", "bound"]
    assert [s.exact for s in result.summaries] == [True] * 3 + [False]
    with (here / "study/results.csv").open() as file:
        assert all((float(row["disk_margin"]) > 0) == (row["stable"] == "True") for row in csv.DictReader(file))
    assert [s.median for s in report("study", quiet=True).summaries] == [s.median for s in result.summaries]
    assert (here / "study/report.html").read_text("utf-8").count("disk margin") == 4


def test_responses_show_the_episode_that_was_run():
    env = gym.make(**PROBLEMS["pi"], reference=1.5)
    _, outputs, inputs = plot_responses(env, {"mine": [2, 1]}).axes
    out = pgenvs.rollout(env, [2, 1], 1, seed=0, record=True)
    np.testing.assert_allclose(outputs.lines[0].get_ydata(), 1.5 + out.path[0, :, 0])
    np.testing.assert_allclose(inputs.lines[0].get_xydata()[:-1].T, [0.2 * np.arange(100), out.actions[0, :, 0]])
    assert outputs.lines[-1].get_ydata()[0] == 1.5


def test_solve_and_play_print_margins_and_draw(here, capsys):
    assert main(["solve", "two-carts", "--hinf-bound", "7", "--plot", "a.png"]) == 0
    assert "disk margin" in capsys.readouterr().out
    assert main(["solve", "two-carts", "--hinf-bound", "1"]) == 2
    assert main(["solve", "two-carts", "--plot", "a.txt"]) == 2
    ARS(gym.make(**PROBLEMS["set"]), seed=0).learn(5000).save("agent.npz")
    assert main(["play", "agent.npz", "--plot", "b.pdf"]) == 0
    assert min((here / name).stat().st_size for name in ("a.png", "b.pdf")) > 5000
