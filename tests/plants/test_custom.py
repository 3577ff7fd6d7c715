import math
import types

import gymnasium as gym
import numpy as np
import pytest
from helpers import CUSTOM, effort, spring

import pgenvs
from pgenvs.fingerprint import Fingerprint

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
        gym.make(ID, **CUSTOM, goal=[1, 0], goal_action=0)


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
        ({"f": lambda x, u, w: np.zeros(3)}, r"f returned the wrong shape at step 0.*one number, not \(3,\)"),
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


def one_step(**options):
    env = gym.make(ID, **{"cost": lambda x, u: x[0] ** 2, "x0_mean": [1], "Sigma0": 0} | options)
    env.reset(seed=0)
    return env.step(np.ones(env.action_space.shape))[0][0]


@pytest.mark.parametrize("compile", [True, False])
def test_an_optional_parameter_is_not_taken_for_the_noise(compile):
    def f(x, u, dt=0.1):
        return x + dt * u

    def g(x, gain=3.0):
        return gain * x

    assert one_step(f=f, g=g, compile=compile) == pytest.approx(3.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"f": lambda x, u, dt: x + dt * u}, r"got f\(x, u, dt\)"),
        ({"f": lambda t, x, u: x + u}, r"got f\(t, x, u\)"),
        ({"f": lambda x, t, u: x + u}, r"got f\(x, t, u\)"),
        ({"f": lambda x, u, dt=0.1: x + dt * u, "dt": 0.1}, "a dt of its own"),
        ({"W": 0.1}, "f takes no noise"),
        ({"V": 0.1}, "no g that takes noise"),
        ({"action_bound": (250, 350)}, r"does not use u\[1\]"),
        ({"f": lambda x, u: x + u[1]}, "reads past"),
        ({"f": lambda x, u: x + u[0] - 3, "goal_action": 3}, "outside the actions' box"),
        ({"goal_action": 0.5}, "must be an equilibrium"),
    ],
)
def test_what_would_have_no_effect_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        one_step(**{"f": lambda x, u: x + u[0], "compile": False} | options)


def test_a_setting_in_another_module_is_not_frozen():
    settings = types.ModuleType("settings")

    def f(x, u):
        return settings.DECAY * x

    for decay in (0.5, 0.25):
        settings.DECAY = decay
        assert one_step(f=f) == decay


def reactor(x, u):
    """Thermal runaway. Within a step of Runge-Kutta, inf meets −inf."""
    slope = math.exp(x[0]) - 2 * x[0]
    ahead = x[0] + 50 * slope
    return np.array([x[0] + math.exp(ahead) - math.exp(ahead / 1.001) + u[0]])


@pytest.mark.parametrize("compile", [True, False])
def test_a_plant_that_overflows_has_diverged(compile):
    env = gym.make(ID, f=reactor, cost=lambda x, u: x[0] ** 2, x0_mean=[-1], Sigma0=0, compile=compile)
    assert bool(env.unwrapped.plant.dynamics.nanoseconds) == compile
    out = pgenvs.rollout(env, [[0.0]], x0=[[5.0], [6.0]], horizon=5)
    assert out.diverged.all()
    assert np.isfinite(out.cost).all()


def test_names_and_rare_branches_are_no_reason_to_refuse():
    assert one_step(f=lambda h, u, v=2.0: h + v * u, g=lambda T: T, compile=False) == 3
    assert one_step(f=lambda x, u: x + u[0] - (u[1] if x[0] > 80 else 0), action_bound=[1, 1], compile=False) == 2


def test_a_fingerprint_notices_aliases_slots_and_private_attributes():
    class Config:
        __slots__ = ("speed",)
        _scale = 1

    config, first, second = Config(), (lambda: 1), (lambda: 2)
    pick, config.speed = first, 1

    def f():
        return first(), second(), pick(), config.speed * Config._scale

    digests = [Fingerprint(f).digest, Fingerprint(f).digest]
    pick = second
    digests.append(Fingerprint(f).digest)
    config.speed = 2
    digests.append(Fingerprint(f).digest)
    Config._scale = 2
    assert len({*digests, Fingerprint(f).digest}) == 4


def guarded(x, u):
    try:
        return [1 / float(x[0]) + u[0]]
    except ZeroDivisionError:
        return [u[0]]


@pytest.mark.parametrize(
    ("f", "x0", "expected"), [(guarded, 0, 0), (lambda x, u: x + u + ((x > 5) + (x > 10)), 20, 21)]
)
def test_what_python_would_do_far_from_the_start_is_done(f, x0, expected):
    env = gym.make(ID, f=f, cost=lambda x, u: x[0] ** 2, x0_mean=[0.5], Sigma0=0)
    env.reset(options={"x0": [x0]})
    assert env.step([0.0])[0] == expected
