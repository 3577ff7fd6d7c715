"""The defaults work from the zero policy on hard plants, and every part shows in the settings."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import LQG, LQR
from pgenvs.agents import ARS, PPO, REINFORCE, SAC, BlackBox, compare, load, make_agent
from pgenvs.agents.experiments.cli import main
from pgenvs.agents.parts import GrowingHorizon, Whitening

import pgenvs
from pgenvs import optimality_gap

CART = {"A": [[0, 1, 0, 0], [0, -0.1818, 2.6727, 0], [0, 0, 0, 1], [0, -0.4545, 31.1818, 0]], "dt": 0.01}
CART |= {"B": [0, 1.8182, 0, 4.5455], "Q": np.diag([5000, 0, 100, 0])}
MOTOR = {"A": [[0, 1, 0], [0, -10, 1], [0, -0.02, -2]], "B": [0, 0, 2], "C": [1, 0, 0], "dt": 0.05}
MOTOR |= {"Q": np.diag([100, 1, 0.01]), "R": 0.01, "W": 0.01, "V": 1e-4}
HARD = {
    **{name: (LQR, {"plant": name}, 0.02) for name in ("batch-reactor", "large-transient", "laplacian")},
    "cart and pole": (LQR, CART, 0.02),
    "motor": (LQG, MOTOR, 0.05),
}


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
@pytest.mark.parametrize("name", HARD)
def test_unstable_slow_fine_and_partly_observed_plants(kind, name):
    env_id, options, bound = HARD[name]
    env = gym.make(env_id, **options)
    agent = kind(env, seed=0).learn(700_000)
    assert optimality_gap(env, agent).gap < bound
    assert agent.num_timesteps == env.unwrapped.task.simulated


def test_the_cost_past_the_time_limit_is_what_makes_short_episodes_right():
    env = gym.make(LQR, plant="laplacian", max_episode_steps=20)
    with_tail, without = (ARS(env, seed=0, tail_cost=tail).learn(500_000) for tail in (True, False))
    assert optimality_gap(env, with_tail).gap < 0.02
    assert not optimality_gap(env, without).stable


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
def test_model_free_agents_learn_where_no_matrix_can_be_reached(kind):
    envs = gym.make_vec(LQR, 8, vectorization_mode="sync", plant="batch-reactor", oracle="off", max_episode_steps=25)
    agent = kind(envs, seed=0).learn(60_000)
    assert agent.facts.task is None
    assert optimality_gap(gym.make(LQR, plant="batch-reactor"), agent.K).gap < 0.1


@pytest.mark.parametrize(("kind", "steps"), [(PPO, 40_000), (SAC, 20_000)])
def test_a_baselines_actor_is_a_gain_that_stabilises_from_zero(kind, steps):
    torch.set_num_threads(1)
    env = gym.make(LQR, plant="batch-reactor")
    agent, x = kind(env, seed=0).learn(steps), np.random.default_rng(0).standard_normal((5, 4))
    gap = optimality_gap(env, agent)
    assert gap.exact
    assert gap.gap < 0.3
    np.testing.assert_allclose(agent.to_env(agent.choose_actions(x, True)), -x @ agent.K.T, rtol=1e-3, atol=1e-4)
    assert agent.num_timesteps == env.unwrapped.task.simulated


@pytest.mark.parametrize("env", [LQG, "pgenvs/Pendulum-v0"])
def test_the_four_agents_see_the_same(env):
    windows = {make_agent(name, env).policy.window for name in ("reinforce", "ars", "ppo", "sac")}
    assert len(windows) == 1
    assert windows.pop().averages >= 3


@pytest.mark.parametrize("env", [LQG, "pgenvs/Pendulum-v0"])
def test_sb3_trains_on_the_windows_that_predict_builds(env):
    agent = PPO(env, seed=0, num_envs=4, options={"n_steps": 200, "batch_size": 200, "n_epochs": 1}).learn(1)
    episodes, window = agent.model.env.venv, agent.policy.window
    episodes.take_batch()
    seen = [episodes.reset()] + [
        episodes.step(np.full(window.actions, 0.3) * [[1], [-1], [2], [0]])[0] for _ in range(300)
    ]
    batch = episodes.take_batch() or pytest.fail("No episode ended.")
    first = agent.first_counted(batch)
    np.testing.assert_allclose(np.stack(seen[:20], axis=1), batch.windows(window)[:4, first : first + 20], atol=1e-12)


def test_repr_and_files_show_the_values_in_use(here):
    agent = REINFORCE(LQG, seed=0, whiten={"floor": 0.05}, grow_horizon=GrowingHorizon(runaway=9), grow_batch=False)
    agent.learn(1).save("agent.npz")
    text = repr(agent)
    shown = ("lam=0.95", "episodes=18", "averages=4", "floor=0.05", "runaway=9", "grow_batch=False", "burn_in=0.4")
    assert [each for each in shown if each not in text] == []
    assert "None" not in text.replace("rise=None", "")
    assert repr(load("agent.npz")) == text
    assert '"lam": 0.95' in str(np.load("agent.npz")["header"])


def test_an_agent_works_on_its_own_copy_of_a_part():
    part = Whitening()
    assert ARS(LQR, whiten=part).learn(1).whiten.moments is not None
    assert part.moments is None


@pytest.mark.parametrize(
    ("name", "settings", "ignored"),
    [
        ("reinforce", {"policy": torch.nn.Linear(4, 2), "step_size": 0.1}, "step_size"),
        ("reinforce", {"policy": torch.nn.Linear(4, 2), "K0": np.zeros((2, 4))}, "K0"),
        ("reinforce", {"learning_rate": 0.1, "adapt_step": True}, "adapt_step"),
        ("actor-critic", {"lam": 0.5}, "lam"),
        ("reinforce-v1", {"critic": "exact"}, "critic"),
        ("ars", {"version": "V1", "whiten": True}, "whiten"),
        ("ars", {"objective": len, "tail_cost": True}, "tail_cost"),
        ("ars", {"policy": {"components": 3}}, "components"),
        ("svpg", {"learning_rate": 0.1}, "learning_rate"),
        ("cem", {"grow_batch": True}, "grow_batch"),
        ("lspi", {"burn_in": 0.5}, "burn_in"),
        ("lbfgs", {"whiten": True}, "whiten"),
        ("ppo", {"K0": np.zeros((2, 4))}, "K0"),
        ("ppo", {"tuned": False, "policy": "mlp"}, "policy"),
        ("sac", {"gamma": 0.9, "options": {"gamma": 0.8}}, "gamma"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_setting_that_would_be_ignored_is_refused(name, settings, ignored):
    with pytest.raises(ValueError, match=f"would ignore {ignored}"):
        make_agent(name, LQR, **settings)


class HillClimb(BlackBox):
    spread: float = 0.05

    def update(self):
        steps = self.spread * self.rng.standard_normal((8, self.policy.size))
        self.move(steps[self.try_steps(steps, np.zeros(8, int)).argmin()])


def test_a_users_subclass_trains_compares_saves_and_loads(here):
    env = gym.make(LQR, plant="batch-reactor")
    agent = HillClimb(env, seed=0, spread=0.03).learn(200_000)
    assert optimality_gap(env, agent).gap < 0.5
    agent.save("mine.npz")
    loaded = load("mine.npz")
    assert (type(loaded), loaded.spread) == (HillClimb, 0.03)
    np.testing.assert_array_equal(loaded.K, agent.K)
    result = compare(env, [{"name": HillClimb, "spread": 0.1}, "ars"], seeds=1, steps=5000, workers=1, quiet=True)
    assert result.failed == 0
    assert (result.folder / "report.html").read_text("utf-8").count("growing discount") == 2
    assert pgenvs.agents.report(result.folder, quiet=True).summaries[0].median == result.summaries[0].median
    assert (result.folder / "landscape-1.png").exists()


@pytest.mark.parametrize(
    ("mistake", "advice", "remedy"),
    [
        ("--steps 3000", "Try --steps 1000000", "--steps 1000000"),
        ("--set steps=3000", "Try steps=1000000", "--set steps=1000000"),
        ("--steps 3e5 --set gamma=0.3", "without gamma", "--steps 3e5"),
        ("--steps 3000 --agent simulated-annealing", "the agent ars", "--steps 1e6 --agent ars"),
    ],
)
def test_the_advice_after_an_unstable_run_works(here, capsys, mistake, advice, remedy):
    command = "train --plant batch-reactor --overwrite "
    assert main((command + mistake).split()) == 0
    assert advice in capsys.readouterr().out
    assert main((command + remedy).split()) == 0
    assert optimality_gap(gym.make(LQR, plant="batch-reactor"), load("agent.npz")).gap < 0.02


def test_a_study_that_was_cut_short_reports_the_runs_that_it_has(here, capsys):
    compare(agents=["ars", "lbfgs"], envs=LQG, seeds=3, steps=2000, out="out", workers=1, quiet=True)
    for path in ("env1-agent1-seed0.json", *(f"env1-agent2-seed{seed}.json" for seed in range(3))):
        (here / "out/runs" / path).unlink()
    assert main(["report", "out"]) == 0
    printed = capsys.readouterr().out
    assert "ars: only 2 of 3 runs" in printed
    assert "lbfgs: only 0 of 3 runs" in printed
    assert "did not all see the same" in printed
    assert main(["report", "nowhere"]) == 2


def test_what_an_agent_chose_follows_what_load_replaces(here):
    ARS(LQR, seed=0).learn(1).save("agent.npz")
    assert load("agent.npz", directions=32).top == 32
    assert load("agent.npz", gamma=0.5).learn(2000).discount == 0.5
    other = load("agent.npz", gym.make(LQR, gamma=0.9, max_episode_steps=300))
    assert (other.gamma, other.horizon) == (0.9, 300)
    assert not np.array_equal(*(load("agent.npz", seed=seed).learn(1).K for seed in (1, 2)))
    ARS(LQR, horizon=50, policy="mlp").save("agent.npz")
    other = load("agent.npz", LQR, step_size=0.1)
    assert (other.horizon, other.step_size, other.learning_rate) == (50, 0.1, None)


def test_a_subclass_keeps_its_defaults_and_its_own_arguments(here):
    class Wide(ARS):
        directions = 16

    class Own(ARS):
        def __init__(self, env, extra=1, **settings):
            super().__init__(env, **settings)
            self.extra = extra

    assert Wide(LQR).directions == 16
    Own(LQR, extra=2).save("agent.npz")
    assert load("agent.npz").extra == 2


def test_a_seed_fixes_the_noise_of_predict():
    first, second = (REINFORCE(LQR, seed=1).predict(np.ones(4), deterministic=False)[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert first.any()


@pytest.mark.parametrize(
    ("task", "settings", "factor"), [("swing-up", {}, 2.5), ("balance", {}, 1), ("swing-up", {"perturbation": 0.1}, 1)]
)
def test_ars_searches_widely_only_where_it_must_swing_up(here, task, settings, factor):
    agent = ARS(gym.make("pgenvs/CartPole-v0", task=task), seed=0, **settings).learn(1)
    agent.save("agent.npz")
    for each in (agent, load("agent.npz")):
        assert each.fading == pytest.approx(factor, rel=0.01)
