"""Jacobians, gradients of whole episodes and TorchEnv, against differences and the oracle."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CUSTOM, IDS, LQG, finite_differences, make, make_vec, options_for, random_plant

import pgenvs
from pgenvs.engine.network import Network
from pgenvs.rollouts.network_policy import NetworkPolicy
from pgenvs.wrappers import HistoryObservation

PLAIN = [name for name in IDS if "Pixels" not in name]
SMOOTH = [name for name in PLAIN if "Push" not in name]
OWN = "pgenvs/Nonlinear-v0"


def awkward(x, u, w):
    """Most operations, and branches whose other side is NaN."""
    a, b = x
    first = np.where(a > 0, a * np.log(a), np.arctan2(a, 2 + b * b)) + np.sqrt(abs(b) + 1) / (2 + np.cos(a))
    second = np.tanh(b) + abs(a) ** 1.5 + np.arcsin(0.1 * np.sin(a)) + np.exp(-b * b) + np.sinh(0.1 * a) + 2 ** u[0]
    return np.array([0.3 * first + w[0], 0.3 * second + w[1] * a])


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, options_for(name)) for name in PLAIN if "LQ" not in name),
        (OWN, CUSTOM | {"f": awkward, "W": 0.01}),
        (OWN, CUSTOM | {"f": awkward, "W": 0.01, "compile": False}),
        (OWN, CUSTOM | {"dt": 0.7}),
    ],
)
def test_jacobians_match_differences(name, options):
    d, rng = gym.make(name, **options).unwrapped.plant.dynamics, np.random.default_rng(0)
    x, u, z = d.start.sample(rng, 3), rng.uniform(*d.box, (3, d.inputs)), rng.standard_normal((3, d.noises))
    if "Push" in name:  # The finger meets a sliding puck.
        x[:, :2], x[:, 2:4], x[:, 6:8] = x[:, 4:6] - [0.17, 0.03], [1.0, 0.1], [0.3, 0.1]
    for function in ("step", "sense"):
        found, point = np.concatenate(d.jacobians(function, x, u, z), axis=2), np.hstack([x, u, z])
        for column, nudge in enumerate(1e-6 * np.eye(point.shape[1])):
            ahead, behind = (
                d.apply(function, *np.hsplit(point + s * nudge, [d.states, d.states + d.inputs])) for s in (1, -1)
            )
            np.testing.assert_allclose(found[..., column], (ahead - behind) / 2e-6, rtol=1e-6, atol=2e-7)


@pytest.mark.parametrize("name", SMOOTH)
def test_the_gradient_of_episodes_matches_differences_for_a_network_with_every_kind_of_memory(name):
    env = make(name, gamma=0.9)
    net = Network(env.observation_space.shape[0], env.action_space.shape[0], (3, 2), 2, 1, True, 2)
    weights = 0.3 * np.random.default_rng(0).standard_normal(net.size)
    options = {"episodes": 21, "seed": 1, "horizon": 8, "action_std": 0.7}
    found = pgenvs.reference_gradient(env, NetworkPolicy(net, weights[None]), **options)
    expected = finite_differences(
        lambda w: pgenvs.rollout(env, NetworkPolicy(net, w[None]), **options).cost.mean(), weights
    )
    assert found.method == "pathwise"
    np.testing.assert_allclose(found.grad, expected, atol=1e-6 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["gain", "history", "dynamic", "by time"])
def test_on_linear_plants_it_is_the_oracles_gradient(kind):
    plant, rng = random_plant(3, sensors=True, correlated=True, gamma=0.9), np.random.default_rng(0)
    small = lambda *shape: 0.1 * rng.standard_normal(shape)  # noqa: E731
    K = {
        "gain": small(2, 2),
        "history": pgenvs.HistoryController(small(2, 6), 3),
        "dynamic": pgenvs.DynamicController(small(1, 1), small(1, 2), small(2, 1), small(2, 2)),
        "by time": pgenvs.TimeVaryingGain(small(4, 2, 2)),
    }[kind]
    found = pgenvs.reference_gradient(gym.make(LQG, plant=plant), K, episodes=40_000, horizon=12, action_std=0.3)
    exact = pgenvs.Oracle(plant).evaluate(K, horizon=12, action_std=0.3).grad_C
    assert np.all(np.abs(found.grad - getattr(exact, "block", exact)) < 4.5 * found.grad_stderr)
    assert np.linalg.norm(found.grad_stderr) < 0.03 * np.linalg.norm(found.grad)


def test_from_a_fixed_start_it_is_the_oracles_to_round_off():
    env = HistoryObservation(gym.make("pgenvs/LQR-v0", Sigma0=0, x0_mean=[1, -2, 0.5, 0]), 2)
    K = 0.05 * np.random.default_rng(0).standard_normal((2, 8))
    exact = env.unwrapped.oracle.evaluate(pgenvs.HistoryController(K, 2), horizon=100).grad_C
    np.testing.assert_allclose(pgenvs.reference_gradient(env, K, episodes=2).grad, exact, rtol=1e-10)


@pytest.mark.parametrize("name", ["pgenvs/CartPole-v0", LQG])
def test_a_torch_module_gets_the_gradient_of_the_same_network(name):
    env, options = gym.make(name), {"episodes": 32, "horizon": 10, "action_std": 0.2}
    torch.manual_seed(0)
    (p,), (m,) = env.observation_space.shape, env.action_space.shape
    module = torch.nn.Sequential(torch.nn.Linear(p, 3), torch.nn.Tanh(), torch.nn.Linear(3, m))
    layers = [np.column_stack([each.weight.detach(), each.bias.detach()]).ravel() for each in module[::2]]
    net = Network(p, m, (3,), bias=True)
    ours = pgenvs.reference_gradient(env, NetworkPolicy(net, np.concatenate(layers, dtype=float)[None]), **options)
    found = pgenvs.reference_gradient(env, module, **options)
    expected = np.concatenate([part.ravel() for G in net.layers(ours.grad) for part in (G[:, :-1], G[:, -1])])
    assert found.method == "pathwise"
    np.testing.assert_allclose(found.grad, expected, rtol=1e-8)
    assert module[0].weight.grad is None and module[0].weight.dtype == torch.float32


@pytest.mark.parametrize("by", ["cost", "terminate"])
def test_at_a_jump_it_notices_and_gives_the_true_gradient(by):
    """x₁ = (1 − K)·x₀, and 1 is paid if x₁ > 1. Each episode's slope is 0, but the mean's is the normal density."""
    options = {"f": lambda x, u: [x[0] + u[0], 1.0], "x0_mean": [0, 0], "Sigma0": [4, 0], "action_bound": 50}
    if by == "cost":
        options |= {"cost": lambda x, u: 1.0 * (x[0] > 1) * x[1] + 0.01 * u[0] ** 2, "max_episode_steps": 2}
    else:
        options |= {"cost": lambda x, u: 0.01 * u[0] ** 2, "max_episode_steps": 1}
        options |= {"terminate": lambda x: x[0] > 1, "termination_cost": 1}
    found = pgenvs.reference_gradient(gym.make(OWN, **options), [[0.5, 0]], episodes=50_000)
    assert found.method == "differences"
    assert found.grad[0, 0] == pytest.approx(
        0.04 - 2 * np.exp(-0.5) / np.sqrt(2 * np.pi), abs=4 * found.grad_stderr[0, 0]
    )
    assert found.grad_stderr[0, 0] < 0.04


def test_in_chaos_it_takes_the_quieter_method():
    options = {"cost": lambda x, u: np.sin(x[0]) + u[0] ** 2, "x0_mean": [0], "W": 0.01, "action_bound": 9}
    env = gym.make(OWN, f=lambda x, u, w: 4 * np.sin(x) + u + w, **options)
    found = pgenvs.reference_gradient(env, [[0.1]])
    assert found.method == "differences"
    assert found.grad_stderr[0, 0] < 0.5 * abs(found.grad[0, 0])


@pytest.mark.parametrize("name", IDS)
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_torch_env_runs_the_episodes_of_the_vector_env(name, mode):
    options = {"max_episode_steps": 3, "autoreset_mode": mode}
    ours, theirs = pgenvs.TorchEnv(name, 5, **options_for(name), **options), make_vec(name, 5, **options)
    np.testing.assert_array_equal(ours.reset(seed=2)[0], theirs.reset(seed=2)[0])
    for action in np.random.default_rng(0).uniform(-1, 1, (8, *theirs.action_space.shape)):
        found, expected = ours.step(torch.tensor(action)), theirs.step(action)
        for mine, its in zip((*found[:4], found[4]["state"]), (*expected[:4], expected[4]["state"]), strict=True):
            np.testing.assert_array_equal(mine.numpy(), its, strict=True)
        if "final_obs" in expected[4]:
            np.testing.assert_array_equal(found[4]["final_obs"], np.stack(expected[4]["final_obs"]))


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_torch_envs_gradients_pass_gradcheck_across_clips_and_resets(name, mode):
    envs = pgenvs.TorchEnv(name, 2, max_episode_steps=3, autoreset_mode=mode, **options_for(name))

    def run(actions, x0):
        results = [envs.reset(seed=0, options={"x0": x0})[0]]
        for action in actions:
            y, reward, _, _, info = envs.step(action + 0.1 * results[-1][:, :1].tanh())
            results += [reward[:, None], info["state"], info.get("final_obs", y), y]
        return torch.cat(results, dim=1)

    torch.manual_seed(0)
    actions = 2 * torch.randn(6, *envs.action_space.shape, dtype=torch.float64)
    x0 = 0.2 * torch.randn(2, envs.unwrapped.task.states, dtype=torch.float64)
    assert torch.autograd.gradcheck(run, (actions.requires_grad_(), x0.requires_grad_()), fast_mode=True)


def test_what_torch_envs_gradient_is_at_a_clip_in_a_frozen_lane_and_after_a_cut():
    envs = pgenvs.TorchEnv("pgenvs/Pendulum-v0", 3)
    envs.reset(seed=0)
    u = torch.tensor([[1.0], [2.0], [2.1]], requires_grad=True)
    envs.step(u)[1].sum().backward()
    np.testing.assert_allclose(u.grad[:, 0], [-0.002, -0.004, 0])
    envs.detach()
    assert not envs.step(u.detach())[1].requires_grad
    envs.state = x = torch.tensor([0.5, 1.0], dtype=torch.float64, requires_grad=True)
    envs.step(u.detach())[1].sum().backward()
    np.testing.assert_allclose(x.grad, [-3, -0.6])

    envs = pgenvs.TorchEnv("pgenvs/LQR-v0", 2)
    envs.reset(seed=0)
    u = torch.tensor([[1e30, 1], [1, 1]], dtype=torch.float64, requires_grad=True)
    sum(envs.step(u)[1].sum() for _ in range(2)).backward()
    assert not u.grad[0].any() and u.grad[1].all()
