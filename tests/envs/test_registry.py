"""Every registered id."""

import copy
import multiprocessing
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env, data_equivalence
from helpers import IDS, LQR, episode, make, make_vec
from stable_baselines3.common import env_checker
from stable_baselines3.common.vec_env import SubprocVecEnv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("name", IDS)
def test_passes_both_checkers(name):
    check_env(make(name) if "Pixels" in name else make(name).unwrapped, skip_render_check="Pixels" in name)
    env_checker.check_env(make(name))


@pytest.mark.parametrize("name", IDS)
def test_vector_lanes_are_the_single_envs(name):
    seeds, envs = [3, 1, 4, 1, 5], make_vec(name, 5, max_episode_steps=4)
    singles = make_vec(name, 5, max_episode_steps=4, vectorization_mode="sync")
    np.testing.assert_allclose(envs.reset(seed=seeds)[0], singles.reset(seed=seeds)[0], atol=1e-13)
    envs.action_space.seed(0)
    for _ in range(11):
        actions = envs.action_space.sample()
        found, expected = envs.step(actions), singles.step(actions)
        for ours, theirs in zip(found[:4], expected[:4], strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-9)
        assert found[4].keys() == expected[4].keys()
        for key, value in expected[4].items():
            assert found[4][key].dtype == value.dtype
            np.testing.assert_allclose(found[4][key], value, atol=1e-9)


@pytest.mark.parametrize("name", IDS)
@pytest.mark.parametrize("lanes", [None, 3])
def test_copies_in_mid_episode_continue_identically(name, lanes):
    env = make(name, max_episode_steps=3) if lanes is None else make_vec(name, lanes, max_episode_steps=3)
    env.reset(seed=0)
    action = env.action_space.sample()
    env.step(action)
    copies = [copy.deepcopy(env), pickle.loads(pickle.dumps(env)), env]
    futures = [[each.step(action) for _ in range(4)] + [each.reset()] for each in copies]
    assert data_equivalence(tuple(futures[0]), tuple(futures[2]), exact=True)
    assert data_equivalence(tuple(futures[1]), tuple(futures[2]), exact=True)


@pytest.mark.parametrize("name", IDS)
def test_wild_actions_give_nothing_that_float32_cannot_hold(name):
    envs, rng = make_vec(name, 6), np.random.default_rng(0)
    envs.reset(seed=0)
    sizes = np.array([0, 1, 1e3, 1e30, 1e308, 1e-320])[:, None]
    for _ in range(250):
        observations, rewards, terminated, _, info = envs.step(sizes * rng.uniform(-1, 1, envs.action_space.shape))
        assert np.abs(observations).max() < 1e12
        assert np.abs(rewards).max() < 1e18
        assert not terminated.any()
        assert not any(np.isnan(value).any() for value in info.values())


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_other_processes_give_the_same_episodes(method):
    names = [name for name in IDS if "Nonlinear" not in name]
    expected = [episode(name) for name in names]
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.map_async(episode, names).get(120) == expected


def test_works_in_process_based_vector_envs():
    envs = gym.make_vec(f"pgenvs:{LQR}", 2, vectorization_mode="async", vector_kwargs={"context": "spawn"})
    first = envs.reset(seed=0)[0]
    assert envs.step(np.zeros((2, 2)))[4]["P_K"].shape == (2, 4, 4)
    envs.close()
    envs = SubprocVecEnv([lambda: gym.make("pgenvs:pgenvs/LQR-v0")] * 2, "fork")
    envs.seed(0)
    np.testing.assert_array_equal(envs.reset(), first)
    envs.env_method("set_gain", np.full((2, 4), 0.1))
    assert envs.step(np.zeros((2, 2)))[3][1]["K"][0, 0] == 0.1
    envs.close()


def test_importing_loads_nothing_heavy_and_our_agents_need_no_torch():
    code = """
import sys, pgenvs
assert not {"numba", "torch", "matplotlib", "scipy"} & set(sys.modules)
sys.modules["stable_baselines3"] = None
from pgenvs.agents import ARS, REINFORCE, PPO
ARS("pgenvs/LQR-v0").learn(1), REINFORCE("pgenvs/LQR-v0").learn(1)
assert "torch" not in sys.modules
PPO("pgenvs/LQR-v0")
"""
    assert (
        '".[sb3]"'
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr.splitlines()[-1]
    )


def test_the_agents_import_in_a_clone_whose_source_hides_the_installed_package():
    code = """
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
import pgenvs.agents
print(pgenvs.agents.__file__)
"""
    clone = Path(__file__).parents[2]
    found = subprocess.run([sys.executable, "-c", code], cwd=clone, capture_output=True, text=True).stdout
    assert Path(found.strip()) == clone / "agents/__init__.py"
