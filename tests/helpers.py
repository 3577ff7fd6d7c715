"""Plants and references that share no code with the product."""

import gymnasium as gym
import numpy as np

import pgenvs

LQR, LQG = "pgenvs/LQR-v0", "pgenvs/LQG-v0"


def spd(rng, n):
    M = rng.standard_normal((n, n))
    return M @ M.T / n + 0.3 * np.eye(n)


def random_plant(seed, *, noise=True, sensors=False, correlated=False, gamma=1.0, n=3, m=2, p=2):
    """Neither symmetric nor square, with a cross term and a start mean."""
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((n, n))
    A *= 0.7 / np.abs(np.linalg.eigvals(A)).max()
    cost, both = spd(rng, n + m), 0.2 * spd(rng, n + p)
    extra = {"W": both[:n, :n]} if noise else {}
    if sensors:
        extra |= {"C": rng.standard_normal((p, n)), "V": both[n:, n:] * noise}
        extra |= {"S": both[:n, n:]} if correlated else {}
    start = {"Sigma0": spd(rng, n), "x0_mean": rng.standard_normal(n)}
    B = rng.standard_normal((n, m))
    return pgenvs.LinearPlant(A, B, cost[:n, :n], cost[n:, n:], N=cost[:n, n:], gamma=gamma, **start, **extra)


def kronecker(L, Q):
    """Solve P = Q + LᵀPL."""
    return np.linalg.solve(np.eye(L.size) - np.kron(L.T, L.T), Q.ravel()).reshape(L.shape)


def finite_differences(function, point, step=1e-6):
    slopes = np.zeros_like(point)
    for index in np.ndindex(point.shape):
        nudge = np.zeros_like(point)
        nudge[index] = step
        slopes[index] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return slopes


def assert_mean(samples, expected):
    """Within 4.5 standard errors, which must themselves be small enough to mean something."""
    error = np.std(samples, axis=0, ddof=1) / np.sqrt(len(samples))
    assert np.all(np.abs(np.mean(samples, axis=0) - expected) <= 4.5 * error)
    assert np.max(error) < 0.05 * np.max(np.abs(expected))


def spring(x, u, w):
    return np.array([x[0] + 0.1 * x[1], x[1] + 0.1 * (u[0] - np.sin(x[0]) - 0.1 * x[1]) + w[0]])


def position(x, e):
    return x[:1] + e


def effort(x, u):
    return x[0] ** 2 + x[1] ** 2 + 0.1 * u[0] ** 2


CUSTOM = {"f": spring, "g": position, "cost": effort, "x0_mean": [0, 0], "Sigma0": 0.25, "W": [[1e-4]], "V": 1e-4}
IDS = [name for name in gym.registry if name.startswith("pgenvs/")]


def options_for(name):
    return CUSTOM if "Nonlinear" in name else {}


def make(name, **options):
    return gym.make(name, **options_for(name), **options)


def make_vec(name, lanes, **options):
    return gym.make_vec(name, lanes, **options_for(name), **options)


def episode(name):
    """Lives here so that a spawned process can import it."""
    env = make(name)
    env.reset(seed=7)
    costs = pgenvs.rollout(LQR, np.zeros((2, 4)), 8192, seed=0).cost  # Large enough to use threads.
    return [env.step(np.ones(env.action_space.shape))[0].tolist() for _ in range(3)], costs.sum()
