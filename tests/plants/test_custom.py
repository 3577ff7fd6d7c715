import gymnasium as gym
import numpy as np
import pytest
from helpers import CUSTOM, effort, spring

import pgenvs

ID = "pgenvs/Nonlinear-v0"
GAIN = 1.0


def test_compiled_and_python_functions_agree_with_a_plain_loop():
    K, x = np.array([[0.5]]), np.array([0.3, -0.2])
    fast, slow = (pgenvs.rollout(gym.make(ID, **CUSTOM, compile=flag), K, 5, seed=0).cost for flag in (True, False))
    np.testing.assert_allclose(fast, slow, rtol=1e-12)
    found, total = pgenvs.rollout(gym.make(ID, **CUSTOM, noise=0), K, 1, x0=x).cost, 0
    for _ in range(100):
        total, x = total + effort(x, -0.5 * x[:1]), spring(x, -0.5 * x[:1], [0])
    assert found == pytest.approx([total])


def test_it_gets_a_linearisation_and_a_reference_controller():
    env = gym.make(ID, **CUSTOM)
    plant = env.unwrapped.plant.linearise(sensors=True)
    np.testing.assert_allclose(np.hstack([plant.A, plant.B]), [[1, 0.1, 0], [-0.1, 0.99, 0.1]], atol=1e-10)
    np.testing.assert_allclose(
        [*plant.Q.ravel(), *plant.R[0], plant.W[1, 1], *plant.V[0]], [1, 0, 0, 1, 0.1, 1e-4, 1e-4], atol=1e-8
    )
    assert pgenvs.score(env, [[0.0]], episodes=16) == 0
    assert "local_grad_C" in env.reset()[1]
    with pytest.raises(ValueError, match="equilibrium"):
        gym.make(ID, **CUSTOM, goal=[1, 0])


def test_a_changed_global_is_not_frozen(monkeypatch):
    def f(x, u):
        return GAIN * x

    for gain in (0.5, 0.25):
        monkeypatch.setitem(globals(), "GAIN", gain)
        env = gym.make(ID, f=f, cost=effort, x0_mean=[1, 1], Sigma0=0)
        env.reset()
        assert env.step([0.0])[0].tolist() == [gain, gain]


def count(x, u, w):
    return x + 1


def goes_nan(x, u, w):
    return x + (np.nan if 2.5 < x[0] < 3.5 else 1.0)


def grows(x, e):
    return np.zeros(2 if 3.5 < x[0] < 4.5 else 1)


def raises(x, u, w):
    return x + {0: 1, 1: 1}[x[0]]


@pytest.mark.parametrize(
    ("functions", "message"),
    [
        ({"f": goes_nan}, "f returned NaN at step 3"),
        ({"f": goes_nan, "compile": False}, "f returned NaN at step 3"),
        ({"g": grows, "compile": False}, "g returned the wrong shape at step 4"),
        ({"f": raises, "compile": False}, "at step 2: KeyError"),
        ({"f": lambda x, u, w: np.zeros(3)}, r"f must return shape \(1,\).*step 0"),
        ({"g": lambda x, e: x * np.nan}, "g returns at step 0 must be finite"),
        ({"f": lambda x, u: x + np.random.default_rng().random()}, "two results"),
    ],
)
def test_faults_are_named_with_the_step(functions, message):
    with pytest.raises(ValueError, match=message):
        env = gym.make(ID, **{"f": count, "cost": lambda x, u: x[0] ** 2, "x0_mean": [0], "Sigma0": 0} | functions)
        pgenvs.rollout(env, [[0.0]], 3)


def test_a_narrow_peak_in_the_cost_is_paid_in_full():
    env = gym.make(ID, f=count, cost=lambda x, u: 1e9 * (x[0] == 2), x0_mean=[0], Sigma0=0, compile=False)
    assert pgenvs.rollout(env, [[0.0]], 1).cost == 1e9
