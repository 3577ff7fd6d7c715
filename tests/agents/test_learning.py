"""Every agent learns."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import LQG, LQR
from pgenvs.agents import ARS, LSPI, REINFORCE, Policy, make_agent
from pgenvs.agents.registry import AGENTS
from pgenvs.agents.zeroth_order import peak_overshoot

import pgenvs
from pgenvs import optimality_gap
from pgenvs.plants.catalogue import CATALOGUE

# (steps, gap). The zero gain's gap is 3.02.
SLOW = dict.fromkeys(["reinforce-v0", "reinforce-v1", "one-point"], (1_000_000, 0.5))
SLOW |= dict.fromkeys(["cem", "cma-es", "genetic", "simulated-annealing", "shifted", "two-point"], (600_000, 0.05))
SLOW |= {"ppo": (12_000, 0.1), "sac": (8_000, 0.1), "a2c": (12_000, 0.5), "trpo": (12_000, 0.5)}


@pytest.fixture(autouse=True)
def one_torch_thread():
    torch.set_num_threads(1)


@pytest.mark.parametrize("name", AGENTS)
def test_learns_lqr_and_survives_saving(name, here):
    steps, bound = SLOW.get(name, (60_000, 0.03))
    agent = make_agent(name, LQR, seed=0).learn(steps)
    assert optimality_gap(LQR, agent).gap < bound
    agent.save("agent.npz")
    loaded, x = pgenvs.agents.load("agent.npz"), np.random.default_rng(0).standard_normal((5, 4))
    np.testing.assert_array_equal(loaded.predict(x)[0], agent.predict(x)[0])
    assert loaded.learn(1).num_timesteps > agent.num_timesteps


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
def test_defaults_reach_one_per_cent(kind):
    assert np.median([optimality_gap(LQR, kind(LQR, seed=seed).learn(40_000)).gap for seed in range(10)]) < 0.01


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
def test_units_do_not_matter(kind):
    p, x, u = pgenvs.load_plant("two-carts"), np.array([1e3, 1, 1e-3, 10]), np.array([1e-3, 1e2])
    cost = {"Q": 1e3 * p.Q / np.outer(x, x), "R": 1e3 * p.R / np.outer(u, u)}
    env = gym.make(LQR, A=x[:, None] * p.A / x, B=x[:, None] * p.B / u, Sigma0=p.Sigma0 * np.outer(x, x), **cost)
    assert optimality_gap(env, kind(env, seed=0).learn(80_000)).gap < 0.01


@pytest.mark.parametrize(
    ("kind", "settings", "steps", "bound"),
    [
        *[(REINFORCE, {"estimator": name}, 200_000, 0.2) for name in ("baseline", "advantage", "occupancy")],
        (REINFORCE, {"estimator": "q"}, 1_000_000, 0.15),  # Without a baseline it is much noisier.
        (REINFORCE, {"critic": "exact"}, 30_000, 0.02),
        (REINFORCE, {"reuse": 2}, 60_000, 0.1),
        (REINFORCE, {"episodes": 1}, 40_000, 0.05),
        (ARS, {"version": "V1"}, 200_000, 0.05),
        (ARS, {"version": "basic", "step_size": 0.002}, 300_000, 0.05),
        (ARS, {"directions": 8, "top": 4}, 200_000, 0.1),
    ],
)
def test_variants_learn(kind, settings, steps, bound):
    agent = kind(LQR, seed=0, **settings).learn(steps)
    assert optimality_gap(LQR, agent).gap < bound
    assert agent.uses_model == (settings.get("critic") == "exact")


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
@pytest.mark.parametrize("policy", ["history", "dynamic", "mlp"])
def test_policies_with_memory_beat_any_static_gain_on_lqg(kind, policy):
    static = optimality_gap(LQG, make_agent("lbfgs", LQG, policy="linear").learn(10_000)).gap
    agent = kind(LQG, seed=0, policy=policy).learn(400_000 if kind is REINFORCE else 1_500_000)
    assert optimality_gap(LQG, agent).gap < static / 2


def test_ars_learns_a_nonlinear_env_from_its_sensors():
    env = gym.make("pgenvs/Quadrotor-v0")
    assert pgenvs.score(env, ARS(env, seed=0).learn(2_000_000), episodes=32) > 0.9


def test_ars_learns_from_pixels(here):
    env = gym.make("pgenvs/PendulumPixels-v0", task="balance", size=24, max_episode_steps=40)
    agent = ARS(env, seed=0, policy=Policy(components=6)).learn(150_000)
    agent.save("agent.npz")
    assert pgenvs.score(env, ARS.load("agent.npz"), episodes=32) == pgenvs.score(env, agent, episodes=32) > 0.6


def test_reinforce_trains_a_torch_module(here):
    torch.manual_seed(0)
    module = torch.nn.Linear(4, 2, bias=False)
    torch.nn.init.zeros_(module.weight)
    agent = REINFORCE(LQR, seed=0, policy=module, learning_rate=0.03).learn(60_000)
    assert optimality_gap(LQR, agent).gap < 0.1
    agent.save("agent.npz")
    loaded = REINFORCE.load("agent.npz", policy=torch.nn.Linear(4, 2, bias=False))
    np.testing.assert_array_equal(loaded.predict(np.ones(4))[0], agent.predict(np.ones(4))[0])


def test_reinforce_reaches_a_cnn():
    cnn = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 4, 4), torch.nn.Flatten(), torch.nn.Linear(32, 2))
    before = cnn[0].weight.detach().clone()
    REINFORCE(gym.make("pgenvs/LQRPixels-v0", size=16), seed=0, policy=cnn, episodes=2).learn(1)
    assert not torch.equal(before, cnn[0].weight)


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
def test_learns_through_a_users_wrapper_and_counts_every_step(kind):
    class Flip(gym.ActionWrapper):
        steps = 0

        def action(self, action):
            self.steps += 1
            return -action

    env = Flip(gym.make(LQR, max_episode_steps=30))
    agent = kind(env, seed=0).learn(12_000)
    assert agent.num_timesteps == env.steps
    assert optimality_gap(LQR, -agent.K).gap < 0.05


class Ledge(gym.Env):
    """Someone else's env: it terminates, pays for staying alive, and insists on actions in its box."""

    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.3, 0.3, 1)
        return self.x.astype(np.float32), {}

    def step(self, action):
        assert action in self.action_space
        self.x = 1.3 * self.x + 0.5 * action + 0.03 * self.np_random.standard_normal()
        return self.x.astype(np.float32), 1.0, bool(abs(self.x[0]) > 1), False, {}


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
@pytest.mark.parametrize("vector", [False, True])
def test_learns_on_a_foreign_env_that_terminates(kind, vector):
    def build():
        return gym.wrappers.TimeLimit(Ledge(), 30)

    agent = kind(gym.vector.SyncVectorEnv([build] * 4) if vector else build(), seed=0, horizon=30).learn(12_000)
    assert pgenvs.rollout(build(), agent, 20, seed=0).lengths.mean() > 27


def test_a_cost_that_is_no_sum_can_be_optimised():
    def overshoot(policy):
        return peak_overshoot(pgenvs.rollout(LQR, policy, seed=0, record=True)).mean()

    agent = make_agent("two-point", LQR, seed=0, objective=peak_overshoot).learn(300_000)
    assert overshoot(agent) < 0.9 * overshoot(pgenvs.Oracle("two-carts").optimum().K)


@pytest.mark.parametrize("plant", CATALOGUE)
def test_policy_iteration_needs_ten_steps_and_never_goes_up(plant):
    env, gaps = gym.make(LQR, plant=plant), []
    agent = make_agent("policy-iteration", env, K0=env.unwrapped.oracle.stabilising_controller())
    agent.learn(1000, lambda agent: gaps.append(optimality_gap(env, agent).gap))
    assert len(gaps) <= 10
    assert gaps[-1] < 1e-10
    assert np.all(np.diff(gaps) <= 1e-12)


@pytest.mark.parametrize(("name", "steps"), [("lbfgs", 20_000), ("discount-annealing", 1_000_000)])
@pytest.mark.parametrize("plant", ["large-transient", "batch-reactor"])
def test_discount_annealing_stabilises_from_zero(name, steps, plant):
    env = gym.make(LQR, plant=plant)
    assert optimality_gap(env, make_agent(name, env, seed=0).learn(steps)).gap < 0.2


def test_multi_start_finds_the_lqg_optimum_of_doyles_plant():
    env = gym.make(LQG, plant="doyle")
    assert optimality_gap(env, make_agent("multi-start", env, seed=0, policy="dynamic").learn(10**7)).gap < 1e-4


def test_lspi_is_exact_from_one_episode():
    agent = LSPI(LQR, seed=0).learn(100)
    assert agent.num_timesteps == 100
    np.testing.assert_allclose(agent.K, pgenvs.Oracle("two-carts").optimum().K, atol=1e-8)


@pytest.mark.parametrize("options", [{}, {"W": 0.1, "gamma": 0.9}])
def test_the_factored_critic_of_a_large_plant_finds_the_true_advantages(options):
    env = gym.make(LQR, plant="random:states=20,inputs=4", **options)
    agent = REINFORCE(env, seed=0).learn(60_000)
    assert type(agent.critic).__name__ == "FactoredCritic"
    batch = agent.collect(32, action_std=agent.std)
    agent.critic.fit(batch, batch.alive, agent.std, agent.gamma)
    exact = env.unwrapped.oracle.values(agent.K, action_std=agent.std, criterion=None if options else "average")
    true = exact.q_value(batch.observations, batch.actions) - exact.value(batch.observations)
    found = agent.critic.q_values(batch) - agent.critic.values(batch)[:, :-1]
    assert np.std(found - true) < 0.05 * np.std(true)
