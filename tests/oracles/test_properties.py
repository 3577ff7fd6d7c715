"""Oracle = Kronecker = finite differences = simulation, over random plants."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import LQG, LQR, assert_mean, finite_differences, kronecker, random_plant

import pgenvs
from pgenvs import DynamicController, HistoryController, Oracle, TimeVaryingGain

CRITERIA = {
    "total": ({"noise": False}, {}),
    "discounted": ({"gamma": 0.9}, {"action_std": [0.3, 0.2]}),
    "average": ({}, {"action_std": [0.3, 0.2]}),
    "finite-horizon": ({"gamma": 0.95}, {"action_std": [0.3, 0.2], "horizon": 7}),
}
CLASSES = {
    "state": ((2, 3), lambda K: K),
    "static": ((2, 2), lambda K: K),
    "history": ((2, 6), lambda K: HistoryController(K, 3)),
    "dynamic": ((4, 4), lambda K: DynamicController.from_block(K, 2)),
    "time-varying": ((4, 3, 3), lambda K: TimeVaryingGain(K, [0.5])),
}


@pytest.fixture(
    params=[(criterion, kind, seed) for criterion in CRITERIA for kind in CLASSES for seed in (0, 1)], ids=str
)
def case(request):
    criterion, kind, seed = request.param
    (settings, options), (shape, build) = CRITERIA[criterion], CLASSES[kind]
    plant = random_plant(seed, sensors=kind != "state", correlated=criterion != "total", **settings)
    return plant, 0.03 * np.random.default_rng(seed).standard_normal(shape), build, options, criterion


def gradient(found):
    return getattr(found, "block", found)


def test_derivatives_match_finite_differences(case):
    plant, K, build, options, criterion = case
    oracle = Oracle(plant)
    r = oracle.evaluate(build(K), **options)
    assert r.criterion == criterion
    expected = finite_differences(lambda K: oracle.evaluate(build(K), **options).C_K, K)
    np.testing.assert_allclose(gradient(r.grad_C), expected, atol=1e-6 * r.C_K)
    D = np.random.default_rng(2).standard_normal(K.shape)
    ahead, behind = (gradient(oracle.evaluate(build(K + h * D), **options).grad_C) for h in (1e-6, -1e-6))
    product = gradient(oracle.hessian_vector(build(K), build(D), **options))
    np.testing.assert_allclose(product, (ahead - behind) / 2e-6, atol=1e-6 * np.abs(product).max())
    if options:
        expected = finite_differences(
            lambda std: oracle.evaluate(build(K), **options | {"action_std": std}).C_K, np.array([0.3, 0.2])
        )
        np.testing.assert_allclose(r.grad_std, expected, rtol=1e-6)


def test_cost_matches_simulation(case):
    plant, K, build, options, criterion = case
    env = gym.make(LQG, plant=plant, oracle="off", max_episode_steps=150)
    out = pgenvs.rollout(env, build(K), 4096, seed=0, record=True, **options)
    samples = out.costs[:, 50:].mean(axis=1) if criterion == "average" else out.cost
    assert_mean(samples, Oracle(plant).evaluate(build(K), **options).C_K)


def test_state_coordinates_do_not_matter(case):
    p, K, build, options, _ = case
    T = np.diag([1e-3, 1, 1e3]) @ (np.eye(3) + 0.3 * np.random.default_rng(3).standard_normal((3, 3)))
    back = np.linalg.inv(T)
    moved = p.replace(
        A=T @ p.A @ back, B=T @ p.B, Q=back.T @ p.Q @ back, N=back.T @ p.N, W=T @ p.W @ T.T, C=p.C @ back, S=T @ p.S,
        Sigma0=T @ p.Sigma0 @ T.T, x0_mean=T @ p.x0_mean,
    )  # fmt: skip
    before, after = (Oracle(plant).evaluate(build(K), **options) for plant in (p, moved))
    assert pytest.approx(before.C_K, rel=1e-9) == after.C_K
    np.testing.assert_allclose(gradient(after.grad_C), gradient(before.grad_C), atol=1e-8 * before.C_K)
    horizon = options.get("horizon")
    assert Oracle(moved).optimal_cost(horizon) == pytest.approx(Oracle(p).optimal_cost(horizon), rel=1e-8)


@pytest.mark.parametrize("n", [2, 4, 9, 35])
def test_kronecker_formula(n):
    p = random_plant(n, noise=False, n=n)
    K = 0.02 * np.random.default_rng(n).standard_normal((2, n)) / n**0.5
    L, r = p.A - p.B @ K, Oracle(p).evaluate(K)
    P = kronecker(L, p.Q + K.T @ p.R @ K - p.N @ K - K.T @ p.N.T)
    Sigma = kronecker(L.T, p.Sigma0 + np.outer(p.x0_mean, p.x0_mean))
    E = (p.R + p.B.T @ P @ p.B) @ K - p.B.T @ P @ p.A - p.N.T
    found = r.P_K, r.Sigma_K, r.grad_C, Oracle(p).natural_gradient(K), K - Oracle(p).gauss_newton(K) / 2
    improved = np.linalg.solve(p.R + p.B.T @ P @ p.B, p.B.T @ P @ p.A + p.N.T)
    for ours, expected in zip(found, (P, Sigma, 2 * E @ Sigma, 2 * E, improved), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-11 * np.abs(expected).max())


@pytest.mark.parametrize("options", [{}, {"horizon": 9, "action_std": 0.2}])
@pytest.mark.parametrize("gamma", [1.0, 0.8])
def test_a_stack_equals_its_gains_one_by_one(options, gamma):
    oracle, gains = (
        Oracle(random_plant(0, gamma=gamma)),
        0.4 * np.random.default_rng(0).standard_normal((3, 70, 2, 3)),
    )
    stack = oracle.evaluate(gains, **options)
    assert 0 < stack.stable.sum() < 210
    for index in np.ndindex(3, 70):
        one = oracle.evaluate(gains[index], **options)
        for name in ("C_K", "P_K", "Sigma_K", "grad_C", "grad_std", "stable"):
            np.testing.assert_allclose(getattr(stack, name)[index], getattr(one, name), rtol=1e-9)
        assert one.stable == (np.abs(oracle.poles(gains[index])).max() < 1)


@pytest.mark.parametrize("criterion", CRITERIA)
@pytest.mark.parametrize("sensors", [False, True])
def test_the_optimum_is_stationary_and_has_no_regret(criterion, sensors):
    settings, options = CRITERIA[criterion]
    plant, horizon = (
        random_plant(4, sensors=sensors, correlated=criterion != "total", **settings),
        options.get("horizon"),
    )
    best = Oracle(plant).optimum(horizon)
    assert np.abs(gradient(best.grad_C)).max() < 1e-7 * best.C_K
    if horizon is None:
        env = gym.make(LQG, plant=plant)
        wrapped = gym.wrappers.TransformReward(env, lambda reward: reward)
        assert pgenvs.optimality_gap(wrapped, best.K, episodes=4).gap < 1e-15


def test_an_unstable_plant_with_noise_free_sensors_has_an_optimum():
    plant = pgenvs.LinearPlant([[1.2, 1], [0, 1.1]], [0, 1], C=[1, 0])
    best = Oracle(plant).optimum()
    assert best.stable
    assert pytest.approx(Oracle(plant).optimal_cost(200)) == best.C_K


@pytest.mark.parametrize("criterion", CRITERIA)
def test_values_match_simulation_from_a_given_state_and_action(criterion):
    settings, options = CRITERIA[criterion]
    plant, K, x, u = (random_plant(5, **settings), np.full((2, 3), 0.02), np.array([2.0, -1, 3]), np.array([1.0, -2]))
    values, env = Oracle(plant).values(K, **options), gym.make(LQR, plant=plant)
    average = Oracle(plant).evaluate(K, **options).C_K * (criterion == "average")
    steps, std = options.get("horizon", 40 if average else 150), options.get("action_std", 0)
    out = pgenvs.rollout(env, K, 20_000, seed=0, x0=x, horizon=steps, action_std=std)
    envs = gym.make_vec(LQR, 20_000, plant=plant)
    envs.reset(seed=1, options={"x0": x})
    after, reward, *_ = envs.step(np.tile(u, (20_000, 1)))
    rest = pgenvs.rollout(env, K, seed=2, x0=after, horizon=steps - 1, action_std=std)
    for samples, expected in [(out.cost, values.value(x)), (plant.gamma * rest.cost - reward, values.q_value(x, u))]:
        assert samples.mean() - steps * average == pytest.approx(expected, abs=4.5 * samples.std() / 20_000**0.5 + 1e-9)
    assert values.advantage(x, u) == pytest.approx(values.q_value(x, u) - values.value(x))


@pytest.mark.parametrize("name", ["laplacian", "large-transient", "doyle"])
def test_the_stabilising_controller_is_stable_and_poor(name):
    oracle = Oracle(name)
    assert 1.05 * oracle.optimal_cost() < oracle.evaluate(oracle.stabilising_controller()).C_K < np.inf
