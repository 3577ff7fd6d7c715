"""A user's subclass of NonlinearPlant: registering, termination, parameters per lane, and the three speeds."""

import math
import pickle
import warnings

import gymnasium as gym
import numpy as np
import pytest
import scipy.special
import scipy.stats
from gymnasium.utils.env_checker import check_env
from pgenvs.agents import ARS, REINFORCE, SB3VecEnv, compare, load

import pgenvs
from pgenvs.physics import Capsule, Positive, SlowPlantWarning, disc
from pgenvs.wrappers import LidarObservation


class Ball(pgenvs.NonlinearPlant):
    mass: Positive = 1.0
    tilt: float = -0.1
    edge: Positive = 1.5
    radius: Positive = 0.1

    noises = 2

    def start(self):
        return (0, 0), (self.edge / 2, 0.5)

    def limits(self):
        return -1, 2

    def step(self, x, u, w):
        position, speed = x
        speed += 0.1 * (u[0] / self.mass + math.sin(self.tilt)) + 0.01 * w[0]
        return (position + 0.1 * speed, speed), position**2 + 0.1 * u[0] ** 2

    def terminates(self, x):
        return abs(x[0]) > self.edge

    def scene(self, x):
        return [Capsule((-1, -0.2), (1, -0.2), 0.01), disc((x[0] / 2, 0), self.radius)]


ID, K = "test/Ball-v0", np.array([[0.05, 0.0]])
pgenvs.register(ID, Ball, max_episode_steps=40, termination_cost=50.0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_registered_plant_gets_every_form():
    env = gym.make(ID, randomise={"mass": (1, 2)})
    check_env(env.unwrapped)
    assert (env.action_space.low, env.action_space.high) == (-1, 2)
    assert gym.make_vec("test/BallPixels-v0", 3, size=32).reset(seed=0)[0].std() > 0
    assert LidarObservation(env).reset(seed=0)[0].min() < 2
    assert pickle.loads(pickle.dumps(env)).step([1.0])[1] == env.step([1.0])[1]
    assert gym.make("pgenvs/Nonlinear-v0", plant=Ball(mass=3), tilt=0).unwrapped.linearisation.B[1] == pytest.approx(
        0.1 / 3
    )


def test_it_trains_saves_and_compares_in_other_processes(tmp_path):
    before = pgenvs.rollout(ID, 0 * K, seed=0).cost.mean()
    for kind in (ARS, REINFORCE):
        kind(ID, seed=0).learn(200_000).save(tmp_path / "agent.npz")
        assert pgenvs.rollout(ID, load(tmp_path / "agent.npz"), seed=0).cost.mean() < 0.2 * before
    compare(ID, "ars", seeds=2, steps=2000, out=tmp_path / "study", workers=2)
    assert "Ball-v0" in (tmp_path / "study/report.html").read_text("utf-8")
    assert not any("Traceback" in path.read_text("utf-8") for path in tmp_path.rglob("*.json*"))


def test_every_route_ends_an_episode_at_the_same_step():
    env = gym.make(ID)
    fast = pgenvs.rollout(env, K, 50, seed=0, action_std=0.3, record=True)
    assert 5 < fast.terminated.sum() < 45
    assert fast.steps == fast.lengths.sum()
    for wrapped in (env, gym.Wrapper(env), gym.vector.VectorWrapper(gym.make_vec(ID, 7))):
        slow = pgenvs.rollout(wrapped, lambda y: -y @ K.T, 50, seed=0, action_std=0.3, record=True)
        for name in ("cost", "terminated", "lengths", "path", "actions", "costs", "exploration"):
            np.testing.assert_allclose(getattr(slow, name), getattr(fast, name), rtol=1e-5, atol=1e-6, err_msg=name)
    ended = np.flatnonzero(fast.terminated)
    assert np.all(np.abs(fast.path[ended, fast.lengths[ended], 0]) > 1.5)
    assert np.all(np.abs(fast.observations[..., 0][fast.alive]) <= 1.5)
    assert np.all((fast.costs > 50).sum(axis=1) == fast.terminated)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_vector_lanes_terminate_and_draw_as_single_envs_do(mode):
    options = {"max_episode_steps": 14, "randomise": {"mass": (0.5, 2), "edge": (1, 2)}}
    ours = gym.make_vec(ID, 5, autoreset_mode=mode, **options)
    theirs = gym.make_vec(ID, 5, "sync", {"autoreset_mode": gym.vector.AutoresetMode(mode)}, **options)
    ours.reset(seed=[*range(5)]), theirs.reset(seed=0)
    ends = np.zeros(2)
    for _ in range(60):
        found, expected = ours.step(np.full((5, 1), 1.5)), theirs.step(np.full((5, 1), 1.5))
        np.testing.assert_allclose(np.column_stack(found[:4]), np.column_stack(expected[:4]), atol=1e-12)
        np.testing.assert_equal(found[4]["parameters"], expected[4]["parameters"])
        if "final_info" in expected[4]:
            last, its = (each[4]["final_info"]["parameters"] for each in (found, expected))
            np.testing.assert_equal(last["mass"][last["_mass"]], its["mass"][its["_mass"]])
        ends += found[2].sum(), found[3].sum()
    assert ends.min() > 2


def test_sb3_is_told_of_termination():
    envs = SB3VecEnv(ID, 2, randomise={"mass": (1, 1.1)})
    envs.reset()
    last = next(step for _ in range(40) if (step := envs.step(np.full((2, 1), 2.0)))[2][0])[3][0]
    assert not last["TimeLimit.truncated"]
    assert last["terminal_observation"][0] > 1.5


@pytest.mark.parametrize(
    ("name", "ranges"),
    [
        ("pgenvs/Pendulum-v0", {"mass": (0.5, 2), "max_torque": (0.5, 3), "length": (0.8, 1)}),
        ("pgenvs/Quadrotor-v0", {"gust_time": (0.5, 2), "inertia": (0.01, 0.02)}),
        ("pgenvs/PushPixels-v0", {"puck_radius": (0.1, 0.3), "puck_mass": (0.2, 1)}),
    ],
)
def test_a_lane_is_the_plant_with_the_parameters_that_info_shows(name, ranges):
    envs = gym.make_vec(name, 3, randomise=ranges)
    drawn = envs.reset(seed=[4, 5, 6])[1]["parameters"]
    action = np.array([1.4, 0.2])[: envs.single_action_space.shape[0]]
    last = [envs.step(np.tile(action, (3, 1))) for _ in range(12)][-1]
    for lane in range(3):
        env = gym.make(name, **{key: drawn[key][lane] for key in ranges})
        env.reset(seed=4 + lane)
        expected = [env.step(action) for _ in range(12)][-1]
        np.testing.assert_allclose(last[4]["state"][lane], expected[4]["state"], atol=1e-9)
        np.testing.assert_allclose(last[0][lane], expected[0], atol=1e-9)


def test_parameters_are_uniform_independent_and_new_each_episode():
    envs = gym.make_vec("pgenvs/Pendulum-v0", 5000, randomise={"mass": (0.5, 2), "length": [1, 3]})
    (_, first), (_, second) = envs.reset(seed=0), envs.reset()
    assert scipy.stats.kstest(first["parameters"]["mass"], "uniform", (0.5, 1.5)).pvalue > 1e-3
    rows = [first["parameters"]["mass"], first["parameters"]["length"], second["parameters"]["mass"], *first["state"].T]
    assert np.abs(np.corrcoef(rows) - np.eye(5)).max() < 0.06
    assert envs.unwrapped.plant.mass == 1.25


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Pendulum", {"randomise": {"mas": (1, 2)}}, "Did you mean 'mass'"),
        ("Pendulum", {"randomise": {"mass": (0, 2)}}, "impossible. mass must be a number above 0"),
        ("Pendulum", {"randomise": {"mass": (2, 1)}}, "low ≤ high"),
        ("Pendulum", {"randomise": {"mass": 2}}, r"must be \(low, high\)"),
        ("Pendulum", {"randomise": {"mass": (1, np.inf)}}, "finite"),
        ("Pendulum", {"randomise": ["mass"]}, "a range for each name"),
        ("Pendulum", {"randomise": {"mass": (1, 2)}, "mass": 3}, "both a value and a range"),
        ("Pendulum", {"termination_cost": 1}, "never terminates"),
        ("Push", {"randomise": {"substeps": (1, 2)}}, "Unknown parameter"),
        ("Push", {"randomise": {"kinetic_friction": (0.1, 0.3)}}, "impossible. static_friction"),
        ("LQR", {"randomise": {"A": (1, 2)}}, "randomise is for"),
    ],
)
def test_what_cannot_be_drawn_is_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(f"pgenvs/{name}-v0", **options)


TABLE = np.array([1.0, 2.0, 3.0])


class Looked(Ball):
    def step(self, x, u, w):
        return (x[0] + 0.25, x[1]), self.mass * TABLE[int(4 * x[0])]


class Slow(Ball):
    def step(self, x, u, w):
        return (x[0] + 0.25, x[1]), self.mass * scipy.special.factorial(int(4 * x[0]))


def test_what_cannot_be_traced_goes_to_numba_and_is_still_checked():
    env = gym.make("pgenvs/Nonlinear-v0", plant=Looked, randomise={"mass": (2, 2)}, edge=1.1)
    step = env.unwrapped.plant.dynamics.step
    assert step.formula is None and step.nanoseconds
    assert pgenvs.rollout(env, K, x0=[0, 0], episodes=3, horizon=3).cost.tolist() == [12] * 3
    with pytest.raises(ValueError, match=r"Your step raised an exception at step 3: IndexError"):
        pgenvs.rollout(env, K, x0=[0, 0], episodes=3)


def test_what_cannot_be_compiled_runs_in_python_and_says_why_once():
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(2):
            env = gym.make("pgenvs/Nonlinear-v0", plant=Slow)
            assert pgenvs.rollout(env, K, x0=[0, 0], episodes=2, horizon=4).cost.tolist() == [10, 10]
    assert [each.category for each in said] == [SlowPlantWarning]
    assert "Your step runs in Python" in str(said[0].message) and "factorial" in str(said[0].message)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"step": lambda self, x, u, w: ((x[0], x[2]), 0)}, "step raised .* IndexError"),
        ({"step": lambda self, x, u, w: ((x[0], w[2]), 0)}, "step raised .* IndexError"),
        ({"step": lambda self, x, u, w: ((x[0],), 0)}, r"step returned the wrong shape.*\(2,\), not \(1,\)"),
        ({"step": lambda self, x, u, w: x}, "step must return the next state and the cost"),
        ({"step": lambda self, x, u, w: (x + 1, x[5] if x[0] > 0.9 else 0)}, "step raised .* at step 1: IndexError"),
        ({"sense": lambda self, x, w: x if x[0] < 0.9 else x[:1]}, "sense returned the wrong shape at step"),
        ({"sense": lambda self, x, w: [np.sqrt(1 - x[0]), 0]}, "sense returned NaN at step"),
        ({"terminates": lambda self, x: x > 1}, "terminates returned the wrong shape"),
        ({"step": lambda self, x, u, w: setattr(self, "last", u)}, "cannot set self.last"),
        ({"limits": lambda self: (1, -1)}, "lower limit must lie below"),
        ({"start": lambda self: [0, 0]}, "start must return a tuple of two"),
    ],
)
def test_a_mistake_in_a_method_is_named(method, message):
    with pytest.raises(ValueError, match=message):
        env = gym.make("pgenvs/Nonlinear-v0", plant=type("Faulty", (Ball,), method))
        pgenvs.rollout(env, 0 * K, 2, x0=[0.5, 1])


def test_a_method_that_would_not_be_used_is_refused_and_an_array_is_a_fine_default():
    with pytest.raises(TypeError, match=r"Write terminates\(self, x\)"):
        type("Typo", (Ball,), {"terminate": lambda self, x: True})

    class Weighted(Ball):
        Q: np.ndarray = np.eye(2)

    assert Weighted().Q is not Weighted().Q
