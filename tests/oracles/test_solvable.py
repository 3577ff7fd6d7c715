"""A problem that has an answer is never refused."""

import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
from helpers import LQG, LQR

import pgenvs
from pgenvs import LinearPlant, Oracle


def test_a_fast_pole_beside_an_integrator():
    np.testing.assert_allclose(
        Oracle(LinearPlant([[0, 1], [0, -30]], [0, 30], dt=1)).optimum().K, [[0.5186, 0.0218]], atol=1e-4
    )
    A, B = np.array([[1, 0.01], [0, 1e-12]]), np.array([[0.1], [1]])
    np.testing.assert_allclose(
        Oracle(LinearPlant(A, B)).optimum().P_K, scipy.linalg.solve_discrete_are(A, B, np.eye(2), 1)
    )


@pytest.mark.parametrize("seed", range(60))
def test_stiff_triangular_and_badly_scaled_plants_and_their_duals(seed):
    """Each is solved by SciPy in good units, and by us in units from 1e-5 to 1e5."""
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 5)
    poles = np.concatenate([[rng.choice([1, 1.2, -1])], rng.choice([0, 1e-12, 1e-30, 1e-6, 0.5, 1], n - 1)])
    A = np.diag(poles) + np.triu(rng.uniform(0.3, 1, (n, n)), 1)
    B = np.eye(n)[:, -1:] + rng.integers(2) * rng.uniform(0, 0.2, (n, 1))
    P = scipy.linalg.solve_discrete_are(A, B, np.eye(n), 1)
    d = 10 ** rng.uniform(-5, 5, n) if seed % 3 else np.ones(n)
    A, B, Q = d[:, None] * A / d, d[:, None] * B, np.diag(d**-2)
    np.testing.assert_allclose(Oracle(LinearPlant(A, B, Q)).riccati.P * np.outer(d, d), P, atol=1e-7 * P.max())
    gain = Oracle(
        LinearPlant(A.T, np.eye(n), Q=1 / Q.diagonal(), R=1 / Q.diagonal(), C=B.T, W=Q, V=1)
    ).kalman.predictor_gain[-1]
    B, A = B / d[:, None], A * d / d[:, None]
    np.testing.assert_allclose(gain.T * d, np.linalg.solve(1 + B.T @ P @ B, B.T @ P @ A), atol=1e-6 * P.max() ** 0.5)


MOTOR = {"A": [[0, 1, 0], [0, -1, 2], [0, -0.5, -3]], "B": [0, 0, 1], "Q": [0, 1, 0.1], "dt": 0.1}
TURN = np.linalg.qr(np.random.default_rng(0).standard_normal((3, 3)))[0]


@pytest.mark.parametrize("T", [np.eye(3), TURN])
@pytest.mark.parametrize("W", [0, 0.1])
def test_an_integrator_that_costs_nothing_has_an_infimum(T, W):
    """It is the optimum of the motor without its angle."""
    env = gym.make(LQR, A=T @ MOTOR["A"] @ T.T, B=T @ MOTOR["B"], Q=T @ np.diag(MOTOR["Q"]) @ T.T, W=W, dt=0.1)
    speed = Oracle(LinearPlant([[-1, 2], [-0.5, -3]], [0, 1], [1, 0.1], W=W, dt=0.1)).optimum()
    K = np.hstack([[[1e-4]], speed.K]) @ T.T
    info = env.reset(seed=0, options={"K": K})[1]
    assert info["C_opt"] == pytest.approx(speed.C_K, rel=1e-9)
    assert 0 < pgenvs.optimality_gap(env, K).gap < 0.01
    assert env.step(-K @ info["state"])[4]["regret"] < 1e-7
    with pytest.raises(ValueError, match=r"mode at 1 .* gamma"):
        env.unwrapped.oracle.optimum()


@pytest.mark.parametrize(
    ("options", "missing"),
    [(MOTOR | {"W": 0.1}, "Q"), (MOTOR | {"A": np.diag([0, -1, -2]), "B": [1, 1, 1], "Q": 1, "W": [0, 1, 1]}, "W")],
)
def test_output_feedback_has_an_infimum_too(options, missing):
    options = options | {"C": [1, 1, 0], "V": 0.1}
    near = Oracle(LinearPlant(**options | {missing: np.add(options[missing], 1e-10)})).optimal_cost()
    env = gym.make(LQG, **options)
    assert env.reset()[1]["C_opt"] == pytest.approx(near, rel=1e-3)
    assert np.isfinite(env.step([0.1])[1])


def test_an_oscillator_and_a_double_integrator_that_cost_nothing():
    free = scipy.linalg.block_diag([[1, 1], [0, 1]], [[0.6, -0.8], [0.8, 0.6]], 0.5)
    oracle = Oracle(LinearPlant(free, np.ones(5), [0, 0, 0, 0, 1]))
    assert oracle.optimal_cost() == pytest.approx(Oracle(LinearPlant(0.5, 1)).optimal_cost())
