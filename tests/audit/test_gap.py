import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import CUSTOM, LQG, LQR
from pgenvs.agents import ARS, SB3VecEnv, load, make_agent
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

import pgenvs
from pgenvs import optimality_gap


def nearly(K):
    """A policy that costs what K does, but is not quite linear, so that its gap must be sampled."""
    return lambda y: -y @ K.T * (1 + 1e-4 * np.sign(y[:, :1]))


@pytest.mark.parametrize("options", [{}, {"W": 0.1}, {"W": 0.1, "gamma": 0.99}, {"plant": "laplacian"}])
def test_sampled_regret_agrees_with_the_exact_gap(options):
    env = gym.make(LQR, **options)
    K = 0.6 * env.unwrapped.oracle.optimum().K
    exact, sampled = optimality_gap(env, K), optimality_gap(env, nearly(K))
    assert (exact.exact, sampled.exact, sampled.settled, sampled.stable) == (True, False, True, True)
    assert abs(sampled.gap - exact.gap) < 4.5 * sampled.stderr < 0.25 * exact.gap


def test_output_feedback_regret_agrees_too():
    exact, sampled = (optimality_gap(LQG, policy) for policy in (0.1 * np.eye(2), nearly(0.1 * np.eye(2))))
    assert abs(sampled.gap - exact.gap) < 4.5 * sampled.stderr


def test_offsets_never_settle_and_divergence_is_infinite():
    K = gym.make(LQR).unwrapped.oracle.optimum().K
    assert not optimality_gap(LQR, lambda x: 0.01 - x @ K.T).settled
    assert optimality_gap(LQR, -K).gap == optimality_gap(LQR, lambda x: x @ K.T).gap == np.inf


def test_a_wrapper_that_changes_actions_is_scored_through():
    env = gym.make(LQR)
    K = env.unwrapped.oracle.optimum().K
    assert optimality_gap(gym.wrappers.RecordEpisodeStatistics(env), K).exact
    muted = optimality_gap(gym.wrappers.TransformAction(env, lambda u: 0 * u, None), K, episodes=32)
    assert not muted.exact
    assert muted.gap > 1


def test_code_that_acts_as_a_gain_gets_the_oracles_figure_but_is_not_called_exact():
    env = gym.make(LQR, plant="double-integrator")
    K = 0.02 * env.unwrapped.oracle.optimum().K
    found = optimality_gap(env, lambda x: -x @ K.T, episodes=256)
    assert (found.gap, found.exact, found.settled) == (pytest.approx(576, abs=0.5), False, True)


def test_a_slow_loop_is_sampled_until_it_has_settled():
    env = gym.make(LQR, plant="double-integrator")
    found = optimality_gap(env, nearly(0.02 * env.unwrapped.oracle.optimum().K), episodes=256)
    assert found.settled
    assert abs(found.gap - 576) < 4 * found.stderr < 150


@pytest.mark.parametrize("W", [0, 0.01])
@pytest.mark.parametrize("radius", [1, 1.0005, 1.002])
def test_a_loop_that_is_barely_unstable_is_not_called_stable(radius, W):
    env, K = gym.make(LQR, A=np.diag([radius + 0.1, 0.5]), B=[1, 0], W=W), np.array([[0.1, 0]])
    assert not optimality_gap(env, lambda x: -x @ K.T, episodes=128).stable
    assert not optimality_gap(env, lambda x: -x @ K.T + 1e-5 * np.tanh(x[:, 1:]), episodes=128).stable


def true_gap(step, episodes=20_000):
    """The gap on LQR-v0, by a plain loop. `step(x, u)` gives the action from the state and the last action."""
    p, u = pgenvs.load_plant("two-carts"), np.zeros((episodes, 2))
    x = np.random.default_rng(0).standard_normal((episodes, 4))
    x = 0.5 * x @ np.linalg.inv(np.linalg.cholesky(x.T @ x / episodes)).T
    cost = 0
    for _ in range(100):
        u = step(x, u)
        cost, x = cost + np.mean(np.sum(x @ p.Q * x, 1) + np.sum(u @ p.R * u, 1)), x @ p.A.T + u @ p.B.T
    return cost / 5.418753 - 1


BEST = pgenvs.Oracle("two-carts").optimum().K


def test_a_subclass_that_changes_predict_is_scored_by_it():
    class Clipped(ARS):
        def predict(self, *arguments, **options):
            action, state = super().predict(*arguments, **options)
            return np.clip(action, -0.05, 0.05), state

    found = optimality_gap(LQR, Clipped(LQR, K0=BEST))
    assert not found.exact
    assert abs(found.gap - true_gap(lambda x, u: np.clip(-x @ BEST.T, -0.05, 0.05))) < 4 * found.stderr


def test_an_attribute_k_proves_nothing():
    def act(x, u=None):
        return -x @ BEST.T * (np.abs(np.linalg.norm(x, axis=-1, keepdims=True) - 0.3) > 0.2)

    found = optimality_gap(LQR, type("Theirs", (), {"K": BEST, "predict": staticmethod(act)})())
    assert abs(found.gap - true_gap(act)) < 4 * found.stderr < 0.5 * found.gap


class Smoothed:
    """Keeps its last action itself, for one episode."""

    u = 0.0

    def predict(self, x, state=None, episode_start=None, deterministic=True):
        self.u = 0.3 * (0.0 if episode_start else self.u) - 0.7 * BEST @ x
        return self.u, None


class SmoothedBatch(Smoothed):
    def predict(self, x, episode_start=None):
        self.u = 0.3 * (0.0 if np.all(episode_start) else self.u) - 0.7 * x @ BEST.T
        return self.u


@pytest.mark.parametrize("policy", [Smoothed(), SmoothedBatch()])
@pytest.mark.parametrize("env", [LQR, gym.wrappers.vector.RecordEpisodeStatistics(gym.make_vec(LQR, 2))])
def test_a_predict_that_keeps_its_own_state(policy, env):
    x0 = np.eye(4)  # A linear policy's mean cost over these starts is exact.
    cost = pgenvs.rollout(env, policy, x0=x0).cost.sum() / 4
    assert cost / 5.418753 - 1 == pytest.approx(true_gap(lambda x, u: 0.3 * u - 0.7 * x @ BEST.T), abs=1e-6)


class Repeat(gym.Wrapper):
    def step(self, action):
        total = 0.0
        for _ in range(4):
            observation, reward, terminated, truncated, info = self.env.step(action)
            total += reward
        return observation, total, terminated, truncated, info


def test_steps_that_a_wrapper_repeats_all_count():
    idle = np.zeros((2, 4))
    found, plain = (
        optimality_gap(env, idle, episodes=64, steps=100) for env in (Repeat(gym.make(LQR)), Shifty(gym.make(LQR)))
    )
    assert found.gap == pytest.approx(plain.gap)
    assert abs(found.gap - 3.0175) < 4 * found.stderr


class Shifty(gym.Wrapper):
    """Changes the rewards and drops `info`, without saying so."""

    def step(self, action):
        observation, reward, terminated, truncated, _ = self.env.step(action)
        return observation, reward + 1, terminated, truncated, {}


@pytest.mark.parametrize("wrap", [gym.wrappers.RecordEpisodeStatistics, Repeat, Shifty])
def test_doing_nothing_scores_zero_behind_any_wrapper(wrap):
    env = wrap(gym.make("pgenvs/Pendulum-v0", gamma=0.99, max_episode_steps=40))
    assert pgenvs.score(env, [[0, 0]], episodes=8) == pytest.approx(0, abs=1e-9)


def test_doing_nothing_is_holding_the_goals_action():
    options = CUSTOM | {"f": lambda x, u, w: np.array([x[0] + 0.1 * x[1], x[1] + 0.1 * (u[0] - 2 - x[0]) + w[0]])}
    options |= {"cost": lambda x, u: x @ x + (u[0] - 2) ** 2, "goal_action": 2, "action_bound": 4, "compile": False}
    env = gym.make("pgenvs/Nonlinear-v0", **options, max_episode_steps=30)
    assert pgenvs.score(env, lambda y: 2 + 0 * y, episodes=4) == pytest.approx(0, abs=1e-9)


def test_episodes_that_a_wrapper_ends_early_are_not_scored():
    class Fence(gym.Wrapper):
        def step(self, action):
            observation, reward, _, truncated, info = self.env.step(action)
            return observation, reward, abs(observation[0]) > 0.5, truncated, info

    with pytest.raises(ValueError, match="ends some episodes early"):
        optimality_gap(Fence(gym.make(LQR)), BEST, episodes=16)


def test_an_agent_is_not_scored_without_the_wrapper_that_it_was_trained_behind(here):
    agent = ARS(gym.wrappers.NormalizeObservation(gym.make(LQR, max_episode_steps=10)), seed=0).learn(500)
    for env in (LQR, gym.wrappers.NormalizeObservation(gym.make(LQR))):
        with pytest.raises(ValueError, match=r"trained behind.*NormalizeObservation"):
            optimality_gap(env, agent)
    agent.save("agent.npz")
    with pytest.raises(ValueError, match="trained behind NormalizeObservation"):
        load("agent.npz", LQR)
    loaded = load("agent.npz", gym.wrappers.NormalizeObservation(gym.make(LQR, max_episode_steps=10)))
    assert optimality_gap(loaded.env, loaded, episodes=4) == optimality_gap(agent.env, agent, episodes=4)
    model = PPO("MlpPolicy", gym.wrappers.RescaleAction(gym.make(LQR), -1.0, 1.0))
    with pytest.raises(ValueError, match="trained behind RescaleAction"):
        optimality_gap(LQR, model)


@pytest.mark.parametrize("wrap", [gym.wrappers.ClipAction, gym.wrappers.NormalizeReward, Shifty])
def test_a_wrapper_that_alters_nothing_is_not_missed(wrap):
    assert optimality_gap(LQR, ARS(wrap(gym.make(LQR)), K0=BEST)).gap < 1e-12


@pytest.mark.parametrize("env", [LQR, LQG])
def test_a_baselines_inner_model_scores_as_the_baseline(env):
    agent = make_agent("a2c", env, seed=0).learn(1500)
    assert optimality_gap(env, agent.model) == optimality_gap(env, agent)


def test_a_torch_module_is_a_policy():
    module = torch.nn.Sequential(torch.nn.Linear(4, 2, bias=False), torch.nn.Dropout(0.5))
    module[0].weight.data = torch.tensor(-BEST / 2, dtype=torch.float32)
    assert optimality_gap(LQR, module).gap == pytest.approx(optimality_gap(LQR, BEST / 2).gap, rel=1e-5)
    assert module[1].training


def test_an_sb3_model_is_scored_through_its_frame_stack_and_no_unknown_wrapper():
    envs = VecFrameStack(DummyVecEnv([lambda: gym.make(LQG)]), 3)
    model = PPO("MlpPolicy", envs, seed=0)
    envs.seed(4)
    seen, out = envs.reset(), pgenvs.rollout(LQG, model, 1, seed=4, horizon=6, record=True)
    for action in out.actions[0]:
        np.testing.assert_allclose(model.predict(seen, deterministic=True)[0][0], action, atol=1e-7)
        seen = envs.step(action[None])[0]

    class Mine(VecEnvWrapper):
        reset = step_wait = None

    with pytest.raises(ValueError, match="behind Mine"):
        optimality_gap(LQR, PPO("MlpPolicy", Mine(SB3VecEnv(LQR, 2))))


def test_a_sampled_gap_records_no_observations():
    env = gym.make(LQR, plant="random:states=100", gamma=0.99)
    agent = ARS(env, policy="mlp")
    optimality_gap(env, agent, episodes=2)
    tracemalloc.start()
    optimality_gap(env, agent, episodes=128)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # The observations alone would take 70 MB.


@pytest.mark.parametrize(
    ("options", "K"),
    [({"A": 0.99, "B": 0.01, "W": 1e-4, "x0_mean": 100, "Sigma0": 0}, 0.2), ({"A": 1.2, "B": 1, "gamma": 0.5}, 0.0)],
)
def test_a_far_start_or_a_discounted_blow_up_does_not_spoil_the_sampled_gap(options, K):
    env = gym.make(LQR, **options)
    sampled = optimality_gap(env, nearly(np.array([[K]]) + 1e-12))
    assert sampled.settled
    assert abs(sampled.gap - optimality_gap(env, K).gap) < 4.5 * sampled.stderr


@pytest.mark.parametrize("A", [1, 0.9999])
def test_a_slow_drift_is_not_called_settled(A):
    assert not optimality_gap(gym.make(LQR, A=A, B=1, W=1e-6), nearly(np.array([[1e-9]]))).settled


def test_measuring_leaves_a_normaliser_as_it_was():
    env = gym.wrappers.NormalizeObservation(gym.make(LQR))
    optimality_gap(env, np.zeros((2, 4)), episodes=2)
    assert (env.obs_rms.count < 1, env.update_running_mean) == (True, True)


def test_an_sb3_model_is_scored_through_its_normaliser():
    envs = VecNormalize(SB3VecEnv(LQR, 2))
    model, envs.obs_rms.var[:] = PPO("MlpPolicy", envs, seed=0), 0.01
    expected = optimality_gap(LQR, lambda x: model.predict(envs.normalize_obs(x), deterministic=True)[0], episodes=8)
    assert optimality_gap(LQR, model, episodes=8) == optimality_gap(LQR, model.predict, episodes=8) == expected


class Limited:
    def predict(self, x, episode_start=None):
        u = -x @ BEST.T
        return u * min(1, 5 / np.linalg.norm(u))  # On a batch this couples the lanes, but only large ones.


class Patient:
    t = 0

    def predict(self, x):
        self.t += 1
        return -x @ BEST.T * (0.3 if self.t <= 20 else 1)


@pytest.mark.parametrize("kind", [Limited, Patient])
def test_each_episode_is_what_a_fresh_policy_would_do_alone(kind):
    policy, x0 = kind(), 10 * np.random.default_rng(0).standard_normal((6, 4))
    alone = [pgenvs.rollout(LQR, lambda x, one=kind(): one.predict(x[0])[None], 1, x0=x).cost[0] for x in x0]  # noqa: B008
    for _ in range(2):
        np.testing.assert_allclose(pgenvs.rollout(LQR, policy, x0=x0).cost, alone)


@pytest.mark.parametrize(("radius", "weight", "W"), [(1.002, 1e-4, 1), (1.001, 1e-6, 0)])
def test_a_faint_unstable_mode_does_not_hide_behind_a_fast_one(radius, weight, W):
    env = gym.make(LQR, A=np.diag([0.9, radius]), B=np.eye(2), Q=[1, weight], R=[1, weight], W=W)
    found = optimality_gap(env, lambda x: 1e-9 * np.tanh(x), episodes=128)
    assert not found.stable


def test_a_wrapper_of_the_same_kind_must_do_the_same():
    def scaled(factor):
        return gym.wrappers.TransformObservation(gym.make(LQR), lambda x: factor * x, None)

    agent = ARS(scaled(10), K0=BEST / 10)
    assert optimality_gap(scaled(10), agent, episodes=2).gap < 1e-12
    with pytest.raises(ValueError, match="another TransformObservation"):
        optimality_gap(scaled(2), agent)
