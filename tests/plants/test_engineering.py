"""Plants as engineers have them: an ODE, limits, an operating point and python-control's systems."""

import control
import gymnasium as gym
import numpy as np
import pytest
from pgenvs.agents import ARS
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve

import pgenvs
from pgenvs.physics import SlowPlantWarning

ID = "pgenvs/Nonlinear-v0"


def reactor(x, u, feed=350.0):
    rate = 7.2e10 * np.exp(-8750 / x[1]) * x[0]
    return np.array([1 - x[0] - rate, feed - x[1] + 209.2 * rate + 2.092 * (u[0] - x[1])])


def cost(x, u):
    return ((x[0] - 0.5) / 0.1) ** 2 + ((x[1] - 350) / 5) ** 2 + ((u[0] - 300) / 50) ** 2


TANK = {"cost": cost, "dt": 0.05, "action_low": 250, "action_high": 350, "x0_mean": [0.5, 350], "Sigma0": [0.0025, 9]}


def exact_step(f, x, u, dt, running=lambda x, u: 0):
    found = solve_ivp(
        lambda t, z: [*f(z[:-1], u), running(z[:-1], u)], (0, dt), [*x, 0], "Radau", rtol=1e-11, atol=1e-12
    )
    return found.y[:, -1]


@pytest.mark.parametrize("compile", [True, False])
def test_an_ode_is_followed_through_ignition(compile):
    env = gym.make(ID, f=reactor, **TANK, compile=compile)
    x, hottest = env.reset(seed=0, options={"x0": [0.8, 355]})[0], 0
    for _ in range(8):
        expected = exact_step(reactor, x, [350], 0.05, cost)
        x, reward, *_ = env.step([999.0])
        np.testing.assert_allclose([*x, -reward], expected, rtol=1e-5, atol=1e-7)
        hottest = max(hottest, x[1])
    assert hottest > 480  # Where one step of Runge-Kutta would explode.


@pytest.mark.parametrize("fast", [1.0, 3000.0])
def test_a_linear_ode_is_the_linear_env_with_that_dt(fast):
    A, B = np.array([[0.5, 1], [0, -fast]]), np.array([[0], [fast]])
    shared = {"dt": 0.2, "W": [0.3, 0], "V": 0.1, "x0_mean": [0, 0]}
    own = {"f": lambda x, u, w: A @ x + B @ u + w, "g": lambda x, e: x[:1] + e, "cost": lambda x, u: x @ x + u @ u}
    found = gym.make(ID, **own, **shared).unwrapped.plant.linearise(sensors=True)
    exact = pgenvs.LinearPlant(A, B, C=[1, 0], **shared)
    for name in "ABQRNV":
        np.testing.assert_allclose(getattr(found, name), getattr(exact, name), rtol=1e-4, atol=1e-6, err_msg=name)
    np.testing.assert_allclose(found.W, exact.W, rtol=2e-3, atol=1e-9)  # Its noise is held over the period.


def test_an_ode_that_explodes_has_diverged_and_one_that_leaves_its_domain_is_named():
    options = {"cost": lambda x, u: x[0] ** 2, "x0_mean": [1], "Sigma0": 0, "dt": 0.3}
    out = pgenvs.rollout(gym.make(ID, f=lambda x, u: x**2 + u, **options), [[0.0]], 1, record=True)
    np.testing.assert_allclose(out.observations[0, :5, 0], [1, 1 / 0.7, 1 / 0.4, 10, 10], rtol=1e-5)
    assert out.diverged.all()
    with pytest.raises(ValueError, match="f returned NaN at step 2"):
        pgenvs.rollout(gym.make(ID, f=lambda x, u: u - 1 - np.sqrt(x), **options), [[0.0]], 1)
    with pytest.raises(ValueError, match="too stiff"):
        gym.make(ID, f=lambda x, u: u - 1e9 * x, **options)


@pytest.mark.parametrize("guess", [[0.45, 355], [0.6, 345], [0.9, 320], [0.2, 372]])
def test_the_steady_state_nearest_to_a_guess_is_found(guess):
    state, action = gym.make(ID, f=reactor, **TANK, goal=guess, goal_action=300).unwrapped.plant.equilibrium
    roots = np.array([fsolve(reactor, x, [300], xtol=1e-13) for x in ([0.877, 324.5], [0.5, 350], [0.209, 369.7])])
    np.testing.assert_allclose([*state, *action], [*roots[np.argmin(abs(roots[:, 1] - guess[1]))], 300], rtol=1e-7)


def test_the_action_that_holds_a_goal_is_found_if_it_can_be():
    state, action = gym.make(ID, f=reactor, **TANK, goal=[0.35, 360]).unwrapped.plant.equilibrium
    np.testing.assert_allclose(reactor(state, action), 0, atol=1e-6)
    np.testing.assert_allclose(state, [0.35, 360], rtol=0.06)
    with pytest.raises(ValueError, match="outside the box"):
        gym.make(ID, f=reactor, **TANK | {"action_high": 290}, goal=[0.5, 350])


def test_ars_holds_the_reactor_with_no_settings():
    env = gym.make(ID, f=reactor, **TANK, goal=[0.45, 355], goal_action=300)
    policies = ARS(env, seed=0).learn(1_000_000), pgenvs.reference_controller(env)
    learnt, reference = (pgenvs.rollout(env, policy, 128, seed=1, record=True) for policy in policies)
    assert np.median(np.abs(learnt.path[:, -1, 1] - 350)) < 0.5
    assert learnt.cost.mean() < 1.5 * reference.cost.mean()


def update(t, x, u, params):
    return reactor(x, u, params.get("feed", 0))


@pytest.mark.parametrize("keyword", ["plant", "f"])
def test_an_nlsys_is_its_functions_with_its_parameters(keyword):
    system = control.nlsys(update, lambda t, x, u, params: x[1:], inputs=1, states=2, outputs=1, params={"feed": 352})
    ranges = {"randomise": {"feed": (345, 355)}}
    for options, feed in (({}, 352.0), (ranges, 0.0)):
        theirs = gym.make(ID, **{keyword: system}, **TANK, **options)
        ours = gym.make(ID, f=lambda x, u, feed=feed: reactor(x, u, feed), g=lambda x: x[1:], **TANK, **options)
        assert theirs.unwrapped.plant.dynamics.step.formula is not None
        np.testing.assert_allclose(
            *(pgenvs.rollout(env, [[-0.85]], 9, seed=0).cost for env in (ours, theirs)), rtol=1e-6
        )


@pytest.mark.parametrize(
    ("system", "options", "message"),
    [
        (control.nlsys(update, None, inputs=1, states=2), {"dt": None}, "Give its sampling period"),
        (control.nlsys(update, None, inputs=1, states=2, dt=0.1), {}, "discrete with dt=0.1"),
        (control.nlsys(lambda t, x, u, p: t * x, None, inputs=1, states=2), {}, "depends on t"),
        (control.nlsys(update, lambda t, x, u, p: u, inputs=1, states=2, outputs=1), {}, "output depends on u"),
        (None, {"f": reactor, "action_bound": 1}, "or else action_bound"),
        (None, {"f": reactor, "action_low": 400}, "lower limit must lie below"),
        (None, {"f": reactor, "randomise": {"food": (1, 2)}}, "Choose from: feed"),
    ],
)
def test_what_does_not_fit_is_refused(system, options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(ID, plant=system, **TANK | options)


def test_a_trip_terminates_the_episode():
    env = gym.make(ID, f=reactor, **TANK, terminate=lambda x, trip=380.0: x[1] > trip, termination_cost=100)
    env.reset(seed=0)
    steps = [env.step([350.0]) for _ in range(6)]
    first = [step[2] for step in steps].index(True)
    assert steps[first - 1][0][1] < 380 < steps[first][0][1]
    assert steps[first][1] < -100
    assert steps[first + 1][1] == 0


def test_a_dict_that_may_change_is_read_afresh_unless_it_is_frozen():
    settings = {"decay": 0.5}
    options = {"f": lambda x, u: settings["decay"] * x + u, "cost": lambda x, u: x[0] ** 2, "x0_mean": [1], "Sigma0": 0}
    with pytest.warns(SlowPlantWarning, match='read a dict.*compile="frozen"'):
        envs = gym.make(ID, **options), gym.make(ID, **options, compile="frozen")
    settings["decay"] = 0.25
    assert [env.reset() and env.step([0.0])[0][0] for env in envs] == [0.25, 0.5]


@pytest.mark.parametrize("speed", [0.05, 0.03, 0.0])
def test_dry_friction_stops_a_block(speed):
    options = {"cost": lambda x, u: x[0] ** 2 + u[0] ** 2, "x0_mean": [0, speed], "Sigma0": 0, "dt": 0.1}
    env = gym.make(ID, f=lambda x, u: [x[1], u[0] - 1.2 * np.sign(x[1])], **options)
    env.reset()
    np.testing.assert_allclose(env.step([0.5])[0], [speed**2 / 1.4, 0], atol=5e-5)
