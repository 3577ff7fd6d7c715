"""The optimum of the pendulum, of small plants and of the arm, and the gap that is measured from them."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import assert_mean
from pgenvs.agents import ARS, Pathwise
from pgenvs.agents.best_known import FOLDER
from scipy.integrate import solve_ivp

import pgenvs
from pgenvs.oracles.reference import ReferenceController, local_law
from pgenvs.wrappers import LidarObservation

PENDULUM, ARM, OWN = "pgenvs/Pendulum-v0", "pgenvs/Arm-v0", "pgenvs/Nonlinear-v0"


def run(env, law, episodes=1024):
    """Return each episode's cost and summed regret, for a law on the true state."""
    envs, best = gym.make_vec(env.spec, episodes), pgenvs.optimum(env)
    x, costs, regrets = envs.reset(seed=3)[1]["state"], 0, 0
    for t in range(best.horizon):
        u = law(x, t)
        regrets += env.metadata["gamma"] ** t * best.regret(x, u, t)
        _, rewards, _, _, info = envs.step(u)
        x, costs = info["state"], costs - env.metadata["gamma"] ** t * rewards
    return costs, regrets


def test_the_optimal_policy_on_gymnasiums_own_pendulum():
    twin = gym.make(PENDULUM, observe="state", noise=0)
    controller, best, theirs = pgenvs.reference_controller(twin), pgenvs.optimum(twin), gym.make("Pendulum-v1")
    starts = np.stack(np.meshgrid(np.linspace(-np.pi, np.pi, 201)[1::2], np.linspace(-1, 1, 61)[1::2]), -1).reshape(
        -1, 2
    )
    costs = pgenvs.rollout(twin, controller, x0=starts).cost
    assert costs.mean() < 137.5
    assert abs(costs.mean() - best.cost) < best.error < 1
    for start, cost in zip(starts[::700], costs[::700], strict=True):
        theirs.reset()
        theirs.unwrapped.state, total = start, 0
        y = np.array([np.cos(start[0]), np.sin(start[0]), start[1]])
        for _ in range(200):
            y, reward, *_ = theirs.step(controller.predict(y)[0])
            total -= reward
        assert total == pytest.approx(cost, rel=0.01, abs=0.01)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (PENDULUM, {"max_episode_steps": 60, "mass": 0.8}),
        (ARM, {}),
        (ARM, {"links": 1, "gamma": 0.9, "max_episode_steps": 7}),
    ],
)
def test_regret_is_the_excess_cost_and_no_change_does_better(name, options):
    env = gym.make(name, observe="state", **options)
    best, size = pgenvs.optimum(env), 0.1 * env.action_space.high
    least, none = run(env, best.action)
    assert none.max() < 1e-3
    assert abs(least.mean() - best.cost) < 4 * least.std() / 32
    for change in (lambda x, u: 0.7 * u, lambda x, u: u + size, lambda x, u: u - size * np.tanh(x[:, :1])):
        costs, regrets = run(env, lambda x, t, change=change: change(x, best.action(x, t)))
        miss = costs - least - regrets
        assert abs(miss.mean()) < 4 * miss.std() / 32 + best.error / 2 + 1e-9
        assert costs.mean() > least.mean()


@pytest.mark.parametrize(("n", "accuracy"), [(1, 1e-3), (2, 3e-3), (3, 0.03)])
def test_a_grid_finds_the_optimum_of_a_linear_plant_whose_limits_do_not_bind(n, accuracy):
    A, B = 0.9 * np.eye(n) + 0.2 * np.eye(n, k=1), 0.5 * np.eye(n)[:, -1:]
    shared = {"x0_mean": np.zeros(n), "gamma": 0.95, "W": 0.01 * (n < 3)}
    functions = {"f": lambda x, u, w: A @ x + B @ u + w, "cost": lambda x, u: x @ x + u @ u}
    best = pgenvs.optimum(gym.make(OWN, **functions, **shared, action_bound=6, max_episode_steps=20))
    exact = pgenvs.Oracle(pgenvs.LinearPlant(A, B, **shared)).optimum(20)
    assert best.cost == pytest.approx(exact.C_K, rel=accuracy)
    assert abs(best.cost - exact.C_K) < 2 * best.error + 1e-4
    assert best.action(np.ones(n), 19) == pytest.approx(0, abs=0.02)
    assert best.action(np.ones(n)) == pytest.approx(-exact.K[0] @ np.ones(n), rel=0.1)
    with pytest.raises(ValueError, match="leaves the grid"):
        best.value(np.full(n, 1e3))


def test_a_grid_knows_of_limits_and_termination():
    """At most 1 a step towards 0, where it ends. From 3.5 that takes three steps, each of which costs 1."""
    options = {"x0_mean": [3.5], "Sigma0": 0, "terminate": lambda x: x[0] < 0.75, "termination_cost": 10}
    env = gym.make(OWN, f=lambda x, u: x + u, cost=lambda x, u: 1.0, max_episode_steps=30, **options)
    assert pgenvs.optimum(env).cost == pytest.approx(13)
    assert pgenvs.optimality_gap(env, [[0.0]], episodes=4).gap == pytest.approx(30 / 13 - 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pgenvs.optimum("pgenvs/CartPole-v0"), "at most 3 states"),
        (lambda: pgenvs.optimum(gym.make(PENDULUM, randomise={"mass": (1, 2)})), "draws its parameters"),
        (lambda: pgenvs.optimum(PENDULUM, box=(1, 0)), "low below high"),
        (lambda: gym.make(ARM, links=13), "from 1 to 12"),
        (lambda: gym.make(ARM, randomise={"dt": (0.1, 0.2)}), "Unknown parameter"),
    ],
)
def test_what_has_no_such_optimum_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def arm_energy(x, links):
    """From the positions of the rods' centres, with nothing from the plant."""
    theta, spin, m, l = np.cumsum(x[:links]), np.cumsum(x[links:]), 3 / links, 1.5 / links
    along = l * np.exp(1j * theta)
    centres, speeds = np.cumsum(along) - along / 2, np.cumsum(along * spin) - along * spin / 2
    kinetic = m * np.sum(np.abs(speeds) ** 2) / 2 + m * l**2 * spin @ spin / 24 + 0.2 * x[links:] @ x[links:] / 2
    return kinetic, m * 9.81 * centres.real.sum()


@pytest.mark.parametrize("links", [1, 2, 7])
def test_the_arms_energy_changes_by_the_work_of_its_torques(links):
    env = gym.make(ARM, links=links, noise=0, damping=0, dt=2e-4, max_episode_steps=-1, oracle="off")
    first, torque = env.reset(seed=0)[1]["state"], np.linspace(1, -0.5, links)
    last = [env.step(torque) for _ in range(5000)][-1][4]["state"]
    before, after = arm_energy(first, links), arm_energy(last, links)
    assert abs(after[1] - before[1]) > 1
    assert sum(after) - sum(before) == pytest.approx(torque @ (last - first)[:links], abs=0.05)


def test_two_links_follow_the_textbook_equations_under_scipy():
    m, l, torque = 1.5, 0.75, np.array([2.0, -1.0])

    def slope(t, x):
        c, h = np.cos(x[1]), m * l * l / 2 * np.sin(x[1])
        M = m * l * l * np.array([[5 / 3 + c, 1 / 3 + c / 2], [1 / 3 + c / 2, 1 / 3]]) + 0.2 * np.eye(2)
        pull = m * 9.81 * l / 2 * np.array([3 * np.sin(x[0]) + np.sin(x[0] + x[1]), np.sin(x[0] + x[1])])
        return *x[2:], *np.linalg.solve(
            M, torque + pull - 0.1 * x[2:] + h * np.array([x[3] * (2 * x[2] + x[3]), -(x[2] ** 2)])
        )

    env = gym.make(ARM, links=2, noise=0, dt=1e-4, max_episode_steps=-1, oracle="off")
    first = env.reset(seed=1)[1]["state"]
    last = [env.step(torque) for _ in range(8000)][-1][4]["state"]
    np.testing.assert_allclose(last, solve_ivp(slope, (0, 0.8), first, rtol=1e-10, atol=1e-10).y[:, -1], atol=5e-3)


@pytest.mark.parametrize("options", [{}, {"noise": 0, "links": 5}, {"randomise": {"mass": (2, 4)}}])
def test_the_arms_info_holds_the_optimal_cost_and_the_regret(options):
    envs = gym.make_vec(ARM, 4096, observe="state", **options)
    controller, (y, info) = pgenvs.reference_controller(envs), envs.reset(seed=0)
    costs = regrets = 0
    for _ in range(100):
        y, rewards, _, _, later = envs.step(0.9 * controller.predict(y)[0])
        costs, regrets = costs - rewards, regrets + later["regret"]
    assert regrets.mean() > 0.01 * info["C_opt"][0]
    assert_mean(costs - regrets, info["C_opt"][0])


@pytest.mark.parametrize(
    ("make", "against", "low", "high"),
    [
        (lambda: gym.make(ARM, observe="state"), "optimum", -1e-9, 1e-9),
        (lambda: gym.make(ARM), "bound", 1e-3, 0.01),
        (lambda: gym.make(ARM, observe="state", randomise={"mass": (2.5, 3.5)}), "bound", 0.01, 1),
        (lambda: gym.make(PENDULUM, observe="state", noise=0), "optimum", -1e-3, 1e-3),
        (
            lambda: gym.wrappers.RecordEpisodeStatistics(gym.make("pgenvs/CartPole-v0", max_episode_steps=9)),
            "best known",
            -1e-6,
            1e-6,
        ),
        (lambda: gym.make("pgenvs/Push-v0"), "best known", -1e-9, 1e-9),
    ],
)
def test_the_gap_says_what_it_is_measured_from(make, against, low, high):
    env = make()
    gap = pgenvs.optimality_gap(env, pgenvs.reference_controller(env), episodes=64)
    assert gap.against == against
    assert low <= gap.gap <= high


def test_the_gap_is_the_ratio_of_costs_and_a_lidar_makes_it_a_bound():
    env, K = gym.make(ARM, observe="state", links=1), np.array([[[40.0, 12.0]], [[30.0, 10.0]], [[-1e3, 0.0]]])
    costs = [
        pgenvs.rollout(env, policy, 1024, seed=0).cost.mean() for policy in (*K[:2], pgenvs.reference_controller(env))
    ]
    gap = pgenvs.optimality_gap(env, K)
    np.testing.assert_allclose(gap.gap, [costs[0] / costs[2] - 1, costs[1] / costs[2] - 1, np.inf])
    spread = np.std([pgenvs.optimality_gap(env, K[0], seed=seed).gap for seed in range(30)])
    assert gap.stderr[0] == pytest.approx(spread, rel=0.4)
    for name in (ARM, "pgenvs/LQR-v0"):
        seen = LidarObservation(gym.make(name, **{"observe": "state"} if name == ARM else {}), beams=2)
        assert pgenvs.optimality_gap(seen, np.zeros((*seen.action_space.shape, 2)), episodes=4).against == "bound"


def test_on_three_links_a_network_gets_close_and_a_gain_does_not():
    env = gym.make(ARM, observe="state")
    assert pgenvs.optimality_gap(env, Pathwise(env, seed=5).learn(4_000_000)).gap < 0.05
    assert pgenvs.optimality_gap(env, ARS(env, seed=5, policy="linear").learn(4_000_000)).gap > 0.2


@pytest.mark.parametrize(("name", "options", "most"), [("CartPole", {"task": "swing-up"}, 92), ("Push", {}, 6.3)])
def test_the_best_known_controllers_are_no_worse_than_what_agents_have_reached(name, options, most):
    env = gym.make(f"pgenvs/{name}-v0", **options)
    assert list(FOLDER.glob(f"{name.lower()}*"))
    assert pgenvs.rollout(env, pgenvs.reference_controller(env), 2048, seed=1).cost.mean() < most


def test_a_plant_that_lqr_cannot_handle_gets_a_trained_reference():
    env = gym.make("pgenvs/CartPole-v0", task="swing-up", observe="state", length=0.6)
    law = ReferenceController(env.unwrapped.plant, local_law(env.unwrapped.plant, env.unwrapped.local_oracle))
    assert isinstance(pgenvs.reference_controller(env), ARS | Pathwise)
    assert pgenvs.optimality_gap(env, law, episodes=256).gap > 0.2
