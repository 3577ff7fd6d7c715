import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from helpers import IDS, LQG, LQR, make

import pgenvs
from pgenvs.engine.network import Network
from pgenvs.rollouts.describe import describe
from pgenvs.rollouts.network_policy import NetworkPolicy
from pgenvs.rollouts.plan import Plan
from pgenvs.rollouts.routes import run_episodes
from pgenvs.rollouts.stepped import run_stepped
from pgenvs.wrappers import HistoryObservation

K = np.full((2, 4), 0.1)


@pytest.mark.parametrize("name", [name for name in IDS if "Pixels" not in name])
def test_the_first_episode_is_the_envs_own(name):
    env = make(name, gamma=0.9)
    gain = np.full(env.action_space.shape + env.observation_space.shape, 0.1)
    out = pgenvs.rollout(env, gain, 9, seed=5, horizon=20, record=True)
    y, total = env.reset(seed=5)[0], 0
    for t in range(20):
        np.testing.assert_allclose(out.observations[0, t], y, atol=1e-10)
        y, reward, *_ = env.step(-gain @ y)
        total -= 0.9**t * reward
    assert out.cost[0] == pytest.approx(total)


@pytest.mark.parametrize(
    "network",
    [
        Network(2, 2),
        Network(2, 2, history=3),
        Network(2, 2, memory=2),
        Network(2, 2, averages=3),
        Network(2, 2, (9, 5), 2, 1, True, 2),
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [1, 150])
def test_compiled_and_stepped_rollouts_agree(network, rows):
    policy = NetworkPolicy(network, 0.03 * np.random.default_rng(0).standard_normal((rows, network.size)))
    plan = Plan(np.arange(150), 30, std=np.array([0.1, 0.3]), record=True)
    fast, slow = (route(describe(LQG), policy, plan) for route in (run_episodes, run_stepped))
    for name in ("cost", "path", "actions", "costs", "exploration"):
        np.testing.assert_allclose(getattr(fast, name), getattr(slow, name), atol=1e-10)


@pytest.mark.parametrize("bias", [False, True])
def test_a_batch_gives_back_the_windows_that_the_policy_saw(bias):
    """The pendulum clips, so the averages must hold the applied actions."""
    network = Network(2, 1, history=2, bias=bias, averages=3)
    policy = NetworkPolicy(network, np.random.default_rng(0).standard_normal((1, network.size)))
    out = pgenvs.rollout("pgenvs/Pendulum-v0", policy, 5, seed=0, action_std=1.0, horizon=20, record=True)
    assert np.abs(out.actions).max() > 2
    means = network.forward(policy.weights[0], out.windows(network.window)[:, :-1])[-1]
    np.testing.assert_allclose(means + out.exploration, out.actions, atol=1e-10)


def test_a_gain_on_averages_is_a_dynamic_controller():
    network = Network(2, 2, history=2, memory=1, averages=3)
    policy = NetworkPolicy(network, 0.05 * np.random.default_rng(0).standard_normal((1, network.size)))
    twin = NetworkPolicy.from_feedback(policy.as_feedback())
    np.testing.assert_allclose(*(pgenvs.rollout(LQG, each, 3, seed=0).cost for each in (policy, twin)))


def test_history_wrapper_records_what_it_shows():
    env = HistoryObservation(gym.make(LQG), 2)
    fast, slow = (pgenvs.rollout(env, policy, 3, seed=0, record=True) for policy in (K, lambda y: -y @ K.T))
    np.testing.assert_allclose(fast.path, slow.path, atol=1e-12)


def test_shared_noise():
    assert np.ptp(pgenvs.rollout(LQG, K[:, :2], 20, shared_noise=True, action_std=0.1).cost) == 0
    a, b, c = pgenvs.rollout(LQG, K[:, :2], shared_noise=[4, 0, 4]).cost
    assert a == c != b


@pytest.mark.parametrize("plant", ["noisy-carts", "chain:masses=40"])
def test_results_do_not_depend_on_the_thread_count(plant):
    env, results = gym.make(LQG, plant=plant), []
    for threads in (1, 3):
        previous = pgenvs.set_num_threads(threads)
        results.append(
            pgenvs.rollout(
                env, np.zeros(env.action_space.shape + env.observation_space.shape), 1000, seed=0, action_std=0.1
            ).cost
        )
        pgenvs.set_num_threads(previous)
    np.testing.assert_array_equal(*results)


def test_memory_does_not_grow_with_steps():
    env = gym.make(LQR)
    pgenvs.rollout(env, K, 256)
    tracemalloc.start()
    pgenvs.rollout(env, K, 256, horizon=20_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


def sync(mode):
    return gym.make_vec(LQR, 2, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode})


@pytest.mark.parametrize(
    "build",
    [
        lambda: gym.wrappers.TransformReward(gym.make(LQR), lambda reward: 2 * reward),
        lambda: gym.wrappers.vector.TransformReward(gym.make_vec(LQR, 2), lambda reward: 2 * reward),
        *[
            lambda mode=mode: gym.wrappers.vector.TransformReward(sync(mode), lambda r: 2 * r)
            for mode in gym.vector.AutoresetMode
        ],
    ],
)
def test_a_users_wrapper_is_never_skipped(build):
    found, plain = (pgenvs.rollout(env, K, 3, x0=[1, 0, 0, 0], record=True) for env in (build(), LQR))
    np.testing.assert_allclose(found.cost, 2 * plain.cost)
    np.testing.assert_allclose(found.path, plain.path, atol=1e-12)


def test_a_predict_that_takes_one_observation_is_not_given_a_batch():
    class OneAtATime:
        def predict(self, x):
            return -K @ x

    np.testing.assert_allclose(*(pgenvs.rollout(LQR, policy, 4, seed=0).cost for policy in (OneAtATime(), K)))


def test_it_leaves_the_envs_episode_alone():
    env, twin = gym.make(LQG), gym.make(LQG)
    env.reset(seed=0), twin.reset(seed=0)
    pgenvs.rollout(env, lambda y: -y, 3)
    np.testing.assert_array_equal(env.step([0, 0])[0], twin.step([0, 0])[0])


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (K.T, {}, "K.T"),
        (np.stack([K, K]), {"episodes": 3}, "each of the 3"),
        (lambda x: x, {}, "must return actions of shape"),
        (lambda x: np.nan * x[:, :2], {}, "finite"),
        (K, {"action_std": -1}, "negative"),
        (K, {"episodes": 0}, "episodes"),
    ],
)
def test_bad_input(policy, options, message):
    with pytest.raises(ValueError, match=message):
        pgenvs.rollout(LQR, policy, **options)
