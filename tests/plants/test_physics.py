"""The nonlinear plants, checked from outside."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from helpers import finite_differences
from scipy.integrate import solve_ivp

import pgenvs


def follow(name, x0, actions, **options):
    env = gym.make(f"pgenvs/{name}-v0", noise=0, max_episode_steps=-1, **options)
    states = [env.reset(seed=0, options={"x0": x0})[1]["state"]]
    return np.array(states + [env.step(action)[4]["state"] for action in actions])


def integrate(slope, x0, actions, dt):
    states = [np.array(x0, float)]
    for u in actions:
        states.append(solve_ivp(lambda t, x, u=u: slope(x, u), (0, dt), states[-1], rtol=1e-11, atol=1e-12).y[:, -1])
    return np.array(states)


def test_pendulum_follows_gymnasiums_step_for_step():
    theirs, ours = gym.make("Pendulum-v1"), gym.make("pgenvs/Pendulum-v0", observe="state", noise=0)
    assert ours.action_space == theirs.action_space
    for seed in range(3):
        theirs.reset(seed=seed)
        ours.reset(options={"x0": theirs.unwrapped.state})
        for action in np.random.default_rng(seed).uniform(-3, 3, (200, 1)) + seed:
            expected, found = theirs.step(action), ours.step(action)
            np.testing.assert_allclose(found[0], expected[0], atol=1e-6)
            assert found[1:4] == pytest.approx(expected[1:4], abs=1e-6)


def test_pendulum_converges_to_scipys_solution():
    actions = np.full((2000, 1), 0.5)
    exact = integrate(lambda x, u: [x[1], 7.5 * np.sin(x[0]) + 1.5 * (u[0] - 0.1 * x[1])], [1, 0], actions[:1], 1.0)
    found = follow("Pendulum", [1, 0], actions, dt=5e-4, mass=0.5, length=2, damping=0.1)
    np.testing.assert_allclose(found[-1], exact[-1], atol=5e-3)


def test_cartpole_matches_scipy_on_lagranges_equations():
    def slope(x, u):
        sine, cosine = np.sin(x[1]), np.cos(x[1])
        mass = [[1.1, 0.05 * cosine], [0.05 * cosine, 0.1 / 3]]
        return [
            *x[2:],
            *np.linalg.solve(mass, [u[0] - 0.1 * x[2] + 0.05 * x[3] ** 2 * sine, 0.49 * sine - 0.001 * x[3]]),
        ]

    actions = np.random.default_rng(0).uniform(-5, 5, (30, 1))
    np.testing.assert_allclose(
        follow("CartPole", [0, 2, 0, 0], actions), integrate(slope, [0, 2, 0, 0], actions, 0.05), atol=2e-3
    )


def test_quadrotor_matches_scipy():
    def slope(x, u):
        thrust, rates = 0.5 * 9.81 + u.sum(), np.array([0.8, 1.2])
        force = thrust * np.array([-np.sin(x[2]), np.cos(x[2])]) - [0, 0.5 * 9.81] - 0.25 * x[3:5]
        torque = 0.1 * (u[1] - u[0]) - 0.03 * x[5]
        return [*x[3:6], *force / 0.5, torque / 0.01, *x[8:10], *-(rates**2 * x[6:8] + 0.04 * rates * x[8:10]), 0, 0]

    rng = np.random.default_rng(0)
    x0, actions = [*rng.uniform(-0.5, 0.5, 10), 0, 0], rng.uniform(-1, 1, (30, 2))
    np.testing.assert_allclose(follow("Quadrotor", x0, actions), integrate(slope, x0, actions, 0.05), atol=1e-3)


def test_energy_is_kept_without_friction():
    _, angle, speed, spin = follow("CartPole", [0, 1, 0, 0], np.zeros((400, 1)), friction=0, damping=0, dt=0.01).T
    energy = 0.55 * speed**2 + 0.05 * speed * spin * np.cos(angle) + spin**2 / 60 + 0.49 * np.cos(angle)
    assert np.ptp(energy) < 1e-5
    angle, spin = follow("Pendulum", [1, 0], np.zeros((4000, 1)), dt=0.005).T
    assert np.ptp(spin**2 / 6 + 5 * np.cos(angle)) < 0.15  # Of a swing of 7.7; a symplectic step does not drift.


def test_push_never_penetrates_and_respects_the_friction_cone():
    envs = gym.make_vec("pgenvs/Push-v0", 256, noise=0, substeps=1, dt=0.025, max_episode_steps=-1)
    rng, x = np.random.default_rng(0), envs.reset(seed=0)[1]["state"]
    touching, sliding = [], 0
    for _ in range(300):
        normal = (x[:, 4:6] - x[:, :2]) / np.linalg.norm(x[:, 4:6] - x[:, :2], axis=1, keepdims=True)
        force = np.clip(2 * normal + 3 * rng.standard_normal((256, 2)), -3, 3)
        after = envs.step(force)[4]["state"]
        impulse = 0.5 * ((x[:, 2:4] + 0.05 * force) / 1.2 - after[:, 2:4])  # What the finger lost to the puck.
        push, rub = (
            np.sum(impulse * normal, axis=1),
            np.abs(impulse[:, 1] * normal[:, 0] - impulse[:, 0] * normal[:, 1]),
        )
        assert np.linalg.norm(after[:, 4:6] - after[:, :2], axis=1).min() >= 0.17 - 1e-9
        assert push.min() >= -1e-12
        assert np.all(rub <= 0.5 * push + 1e-12)
        touching.append(push > 1e-9)
        x, sliding = after, sliding + np.sum((push > 1e-9) & (rub > 0.499 * push))
    assert np.sum(np.diff(np.array(touching, int), axis=0) < 0) > 100  # Contact breaks as well as makes.
    assert 0 < sliding < np.sum(touching)


def test_push_sticks_below_static_friction_and_slides_against_kinetic():
    x0, static, kinetic = [-0.17, *[0] * 9], 0.25 * 0.5 * 9.81, 0.2 * 0.5 * 9.81
    assert not follow("Push", x0, np.tile([0.98 * static, 0], (30, 1)), finger_drag=0)[:, 4:].any()
    moved = follow("Push", x0, np.tile([2.5, 0], (5, 1)), finger_drag=0)
    np.testing.assert_allclose(np.diff(moved[:, 6]), 0.1 * (2.5 - kinetic), rtol=0.01)


@pytest.mark.parametrize("name", ["Pendulum", "CartPole", "Quadrotor"])
def test_the_local_oracle_predicts_small_motions(name):
    env = gym.make(f"pgenvs/{name}-v0", noise=0)
    oracle, n = env.unwrapped.local_oracle, env.unwrapped.linearisation.states
    best, x0 = oracle.optimum(), 1e-3 * np.random.default_rng(0).standard_normal(n)
    info = env.reset(options={"x0": x0, "K": best.K})[1]
    assert "C_K" not in info
    np.testing.assert_allclose(info["local_P_K"], best.P_K, rtol=1e-8, atol=1e-9)
    total = 0
    for _ in range(3000):
        _, reward, _, _, info = env.step(-best.K @ info["state"])
        total -= reward
    assert total == pytest.approx(x0 @ best.P_K @ x0, rel=0.01)


def test_reference_gradient_matches_the_oracle_and_differences():
    env, K = gym.make("pgenvs/LQG-v0"), np.full((2, 2), 0.05)
    found, exact = pgenvs.reference_gradient(env, K), env.unwrapped.oracle.evaluate(K, horizon=100)
    assert np.all(np.abs(found.grad - exact.grad_C) < 4.5 * found.grad_stderr)
    assert abs(found.cost - exact.C_K) < 4.5 * found.cost_stderr
    env, K = gym.make("pgenvs/Pendulum-v0", task="balance", observe="state"), np.array([[0.0, 10, 2]])
    expected = finite_differences(lambda K: pgenvs.rollout(env, K, 512, seed=0).cost.mean(), K)
    found = pgenvs.reference_gradient(env, lambda K, y: -y @ K.T, K, episodes=512)
    np.testing.assert_allclose(found.grad, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options", "share"),
    [
        ("Pendulum", {}, 0.15),
        ("CartPole", {}, 0.01),
        ("CartPole", {"task": "swing-up"}, 0.2),
        ("Quadrotor", {}, 0.01),
        ("Push", {}, 0.2),
    ],
)
def test_reference_controllers_do_the_job_and_anchor_the_score(name, options, share):
    env = gym.make(f"pgenvs/{name}-v0", **options)
    controller, idle = (
        pgenvs.reference_controller(env),
        np.zeros(env.action_space.shape + env.observation_space.shape),
    )
    out = pgenvs.rollout(env, controller, 32, seed=1, record=True)
    assert out.cost.mean() < share * pgenvs.rollout(env, idle, 32, seed=1).cost.mean()
    assert out.costs[:, -20:].mean() < 0.05
    assert [pgenvs.score(env, policy, episodes=16) for policy in (idle, controller)] == pytest.approx([0, 1])


def first_step(name, x0, u, **options):
    envs = gym.make_vec(f"pgenvs/{name}-v0", 20_000, **options)
    first = envs.reset(seed=0, options={"x0": x0})[0]
    _, rewards, _, _, info = envs.step(np.tile(u, (20_000, 1)))
    return first, info["state"], -rewards


def assert_noise(samples, std):
    """Each column has its own standard deviation, to five standard errors, and no two are correlated."""
    covariance = np.atleast_2d(np.cov(np.transpose(samples) / np.reshape(std, (-1, 1))))
    np.testing.assert_allclose(covariance, np.eye(len(covariance)), atol=5 * np.sqrt(2 / len(samples)))


def test_the_pendulums_noises_have_their_stated_sizes():
    y, x, _ = first_step("Pendulum", [0.3, 0], [0], mass=2, torque_std=0.4, noise=0.5)
    assert_noise(np.column_stack([np.arctan2(y[:, 1], y[:, 0]), x[:, 1]]), [0.005, 0.05 * 1.5 * 0.2])


def test_the_cartpoles_noises_and_cost():
    y, x, _ = first_step("CartPole", [0, 0, 0, 0], [0], sensor_std=0.02, friction=0, damping=0, dt=0.001)
    momentum = 1.1 * x[:, 2] + 0.05 * x[:, 3]
    assert_noise(np.column_stack([y[:, 0], np.arctan2(y[:, 2], y[:, 1]), momentum]), [0.02, 0.02, 0.3 * 0.001])
    cost = first_step("CartPole", [0.75, 1, 2, 3], [4])[2]
    np.testing.assert_allclose(cost, 2 * (1 - np.cos(1)) + 0.2 * 2 * (1.25 - 1) + 0.01 * 9 + 0.001 * 16)


def test_gusts_have_their_stated_size_and_memory():
    envs = gym.make_vec("pgenvs/Quadrotor-v0", 20_000, gust_std=2, gust_time=0.25)
    y, info = envs.reset(seed=0)
    assert_noise(y[:, :3] - info["state"][:, :3] + info["state"][:, [6, 7, 10]], [0.005] * 3)
    winds = [envs.step(np.zeros((20_000, 2)))[4]["state"][:, 10:] for _ in range(40)]
    assert_noise(winds[-1], [2, 2])
    assert np.mean(winds[-1] * winds[-6]) / 4 == pytest.approx(np.exp(-1), abs=0.03)


def test_pushs_noises_have_their_stated_sizes():
    y, x, _ = first_step("Push", [-1, *[0] * 9], [0, 0], finger_drag=0)
    assert_noise(np.column_stack([y, x[:, 2:4]]), [0.003] * 4 + [0.1 * 0.1 / 0.5] * 2)


@pytest.mark.parametrize("name", ["LQR", "LQG", "Pendulum", "CartPole", "Quadrotor", "Push"])
def test_a_seed_gives_the_episode_and_the_images_of_the_first_release(name):
    stored = np.load(Path(__file__).parents[1] / "plants/episodes-0.1.0.npz")
    env = gym.make(f"pgenvs/{name}Pixels-v0", size=32, frames=1)
    env.reset(seed=11)
    steps = [env.step(action) for action in stored[f"{name} actions"]]
    np.testing.assert_allclose([step[4]["state"] for step in steps], stored[f"{name} states"], rtol=1e-9, atol=1e-11)
    np.testing.assert_allclose([step[1] for step in steps], stored[f"{name} rewards"], rtol=1e-9)
    np.testing.assert_array_equal(steps[-1][0], stored[f"{name} image"])
    np.testing.assert_allclose(env.unwrapped.reset(seed=12)[0], stored[f"{name} observation"], atol=1e-12)


@pytest.mark.parametrize("name", ["Pendulum", "CartPole", "Quadrotor", "Push"])
def test_a_plant_can_be_stepped_through_in_python(name):
    env = gym.make(f"pgenvs/{name}-v0", noise=0)
    plant, (y, info) = env.unwrapped.plant, env.reset(seed=0)
    assert plant.dynamics.step.formula is not None  # And still it takes the fastest way.
    x, u, w = info["state"], np.array([1.4, 0.1])[: env.action_space.shape[0]], np.zeros(plant.noises)
    for _ in range(15):
        np.testing.assert_allclose(plant.sense(x, w), y, atol=1e-10)
        x, cost = plant.step(np.array(x), u, w)
        x = np.array(x)
        y, reward, _, _, info = env.step(u)
        np.testing.assert_allclose([*x, cost], [*info["state"], -reward], atol=1e-10)
