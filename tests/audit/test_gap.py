import gymnasium as gym
import numpy as np
import pytest
from helpers import LQG, LQR
from pgenvs.agents import SB3VecEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from pgenvs import optimality_gap


@pytest.mark.parametrize("options", [{}, {"W": 0.1}, {"W": 0.1, "gamma": 0.99}, {"plant": "laplacian"}])
def test_sampled_regret_agrees_with_the_exact_gap(options):
    env = gym.make(LQR, **options)
    K = 0.6 * env.unwrapped.oracle.optimum().K
    exact, sampled = optimality_gap(env, K), optimality_gap(env, lambda x: -x @ K.T)
    assert (exact.exact, sampled.exact, sampled.settled, sampled.stable) == (True, False, True, True)
    assert abs(sampled.gap - exact.gap) < 4.5 * sampled.stderr < 0.25 * exact.gap


def test_output_feedback_regret_agrees_too():
    exact, sampled = (optimality_gap(LQG, policy) for policy in (0.1 * np.eye(2), lambda y: -0.1 * y))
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


def test_someone_elses_k_is_believed_only_if_the_actions_agree():
    class Theirs:
        K = np.full((2, 4), 0.05)

        def __init__(self, sign):
            self.predict = lambda x: (sign * x @ self.K.T, None)

    assert [optimality_gap(LQR, Theirs(sign)).exact for sign in (-1, 1)] == [True, False]


def test_nonlinear_envs_are_pointed_to_score():
    with pytest.raises(ValueError, match=r"pgenvs\.score"):
        optimality_gap("pgenvs/Pendulum-v0", [[0, 0]])


@pytest.mark.parametrize(
    ("options", "K"),
    [({"A": 0.99, "B": 0.01, "W": 1e-4, "x0_mean": 100, "Sigma0": 0}, 0.2), ({"A": 1.2, "B": 1, "gamma": 0.5}, 0.0)],
)
def test_a_far_start_or_a_discounted_blow_up_does_not_spoil_the_sampled_gap(options, K):
    env = gym.make(LQR, **options)
    sampled = optimality_gap(env, lambda x: -K * x)
    assert sampled.settled
    assert abs(sampled.gap - optimality_gap(env, K).gap) < 4.5 * sampled.stderr


@pytest.mark.parametrize("A", [1, 0.9999])
def test_a_slow_drift_is_not_called_settled(A):
    assert not optimality_gap(gym.make(LQR, A=A, B=1, W=1e-6), lambda x: 0 * x).settled


def test_measuring_leaves_a_normaliser_as_it_was():
    env = gym.wrappers.NormalizeObservation(gym.make(LQR))
    optimality_gap(env, np.zeros((2, 4)), episodes=2)
    assert (env.obs_rms.count < 1, env.update_running_mean) == (True, True)


def test_an_sb3_model_is_scored_through_its_normaliser():
    envs = VecNormalize(SB3VecEnv(LQR, 2))
    model, envs.obs_rms.var[:] = PPO("MlpPolicy", envs, seed=0), 0.01
    expected = optimality_gap(LQR, lambda x: model.predict(envs.normalize_obs(x), deterministic=True)[0], episodes=8)
    assert optimality_gap(LQR, model, episodes=8) == optimality_gap(LQR, model.predict, episodes=8) == expected
