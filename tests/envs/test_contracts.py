"""The native vector env against Gymnasium's SyncVectorEnv, and work that must stay in proportion."""

import os
import signal
import threading

import gymnasium as gym
import numpy as np
import pytest
from helpers import IDS, LQG, LQR, make
from pgenvs.agents import ARS, PPO, REINFORCE

import pgenvs
from pgenvs.envs.single import PlantEnv
from pgenvs.wrappers import HistoryObservation


def test_none_among_the_seeds_and_the_masks_of_a_masked_reset():
    results = []
    for mode in ("vector_entry_point", "sync"):
        envs = gym.make_vec(LQG, 3, mode)
        envs.reset(seed=[1, 2, 3])
        first = envs.reset(seed=[None, 9, None])[0]
        second, info = envs.reset(options={"reset_mask": np.array([True, False, True])})
        results.append((first, second, info["_state"], info["_C_K"], info["state"][::2]))
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("kind", [ARS, REINFORCE, PPO])
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_agents_work_behind_dict_info_to_list(kind, mode):
    plain, listed = (gym.make_vec(LQR, 4, max_episode_steps=20, autoreset_mode=mode) for _ in range(2))
    agents = [kind(envs, seed=0).learn(600) for envs in (plain, gym.wrappers.vector.DictInfoToList(listed))]
    np.testing.assert_allclose(agents[0].K, agents[1].K, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in IDS if "Nonlinear" not in name])
def test_an_envs_own_spec_makes_it_again_in_every_form(name):
    env = make(name)
    assert (
        gym.make_vec(env.spec, 2).single_observation_space
        == gym.make(env.spec).observation_space
        == env.observation_space
    )


@pytest.mark.parametrize(
    ("problem", "message"), [("Pendulm", "Did you mean 'Pendulum'"), (pgenvs.load_plant("chain"), "as plant=")]
)
def test_an_unknown_problem_is_not_the_two_carts(problem, message):
    with pytest.raises(ValueError, match=message):
        PlantEnv(problem)


@pytest.mark.parametrize("length", [30, 1000])
def test_a_long_history_puts_no_large_matrix_in_every_step(length):
    env = HistoryObservation(gym.make(LQG), length)
    assert env.reset(seed=0)[1]["C_K"] == pytest.approx(gym.make(LQG).reset()[1]["C_K"])
    assert "P_K" not in env.step([0, 0])[4]


def test_a_history_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="at most 2,000"):
        pgenvs.optimality_gap(LQG, pgenvs.HistoryController(np.zeros((2, 10_000)), 5000))


@pytest.mark.parametrize("episodes", [1, 4096])
def test_ctrl_c_stops_a_rollout_that_would_take_days(episodes):
    pgenvs.rollout(LQR, np.zeros((2, 4)), 2)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        pgenvs.rollout(LQR, np.zeros((2, 4)), episodes, horizon=10**13)
    assert len(pgenvs.rollout(LQR, np.zeros((2, 4)), 2**16).cost) == 2**16  # The threads are free again.
