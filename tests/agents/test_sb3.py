"""The contracts of Stable-Baselines3."""

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from helpers import LQG, LQR
from pgenvs.agents import A2C, PPO, GapCallback, Policy, SB3VecEnv, load
from sb3_contrib import RecurrentPPO
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

KEYS = ["C_K", "regret", "state"]


def doubled(reward):
    return 2 * reward


@pytest.fixture(
    params=[(vectorise, mode) for vectorise in (None, "sync") for mode in gym.vector.AutoresetMode], ids=str
)
def pair(request):
    """Ours and SB3's own, over the same three envs behind a reward wrapper."""
    vectorise, mode = request.param
    options = {"vector_kwargs": {"autoreset_mode": mode}} if vectorise else {"autoreset_mode": mode}
    envs = gym.wrappers.vector.TransformReward(
        gym.make_vec(LQR, 3, vectorise, max_episode_steps=3, oracle="step", **options), doubled
    )
    theirs = [lambda: gym.wrappers.TransformReward(Monitor(gym.make(LQR, max_episode_steps=3)), doubled)] * 3
    return SB3VecEnv(envs, info_keys=KEYS), DummyVecEnv(theirs)


def assert_same_infos(ours, theirs, keys):
    for mine, other in zip(ours, theirs, strict=True):
        for key in keys:
            np.testing.assert_allclose(mine[key], other[key], atol=1e-12, err_msg=key)


@pytest.mark.parametrize(
    "options",
    [
        None,
        {"x0": np.ones(4)},
        [{"x0": np.ones(4)}, {}, {"x0": -np.ones(4)}],
        [{"K": np.full((2, 4), k / 20)} for k in range(3)],
    ],
)
def test_seed_options_reset_and_step_match_dummy_vec_env(pair, options):
    ours, theirs = pair
    assert ours.seed(7) == theirs.seed(7)
    for envs in pair:
        envs.set_options(options)
    np.testing.assert_allclose(ours.reset(), theirs.reset())
    for t in range(7):
        assert_same_infos(ours.reset_infos, theirs.reset_infos, [*KEYS, "K"])
        found, expected = (envs.step(np.arange(6.0).reshape(3, 2) / 9) for envs in pair)
        for mine, other in zip(found[:3], expected[:3], strict=True):
            np.testing.assert_allclose(mine, other, rtol=1e-6)
        assert_same_infos(
            found[3], expected[3], [*KEYS, "TimeLimit.truncated"] + ["terminal_observation"] * (t % 3 == 2)
        )
        if t % 3 == 2:
            for key in "rl":
                np.testing.assert_allclose(
                    *([info["episode"][key] for info in each[3]] for each in (found, expected)), atol=1e-5
                )


def test_attributes_and_methods_match_dummy_vec_env(pair):
    ours, theirs = pair
    assert ours.get_attr("action_space", [0, 2]) == theirs.get_attr("action_space", [0, 2])
    assert (ours.has_attr("plant"), ours.has_attr("nothing")) == (theirs.has_attr("plant"), False)
    assert ours.env_is_wrapped(Monitor) == theirs.env_is_wrapped(Monitor)
    for envs in pair:
        envs.set_attr("note", 5)
        assert envs.get_attr("note", 1) == [5]
        assert envs.env_method("set_gain", np.full((2, 4), 0.1)) == [None] * 3
        envs.reset()
    assert_same_infos(ours.reset_infos, theirs.reset_infos, ["C_K"])


def test_info_keys_on_a_large_plant_and_unknown_ones():
    envs = SB3VecEnv(LQR, 2, plant="chain:masses=20", info_keys=["C_K"])
    envs.reset()
    assert envs.step(np.zeros((2, 10)))[3][1]["C_K"] == envs.reset_infos[1]["C_K"]
    envs = SB3VecEnv(LQR, 2, info_keys=["CK"])
    envs.reset()
    with pytest.raises(ValueError, match="Did you mean 'C_K'"):
        envs.step(np.zeros((2, 2)))


def test_a_vector_env_that_ignores_reset_mask_is_refused():
    with pytest.raises(ValueError, match="ignores reset_mask"):
        SB3VecEnv(gym.make_vec("CartPole-v1", 4))


def test_a_seed_fixes_a_baseline_and_leaves_the_global_generators_alone():
    before = np.random.get_state()[1].copy(), torch.get_rng_state()  # noqa: NPY002
    first, second = (A2C("pgenvs/Pendulum-v0", seed=3) for _ in range(2))
    actions = [agent.learn(200).predict(np.ones(2), deterministic=False)[0] for agent in (first, second)]
    assert actions[0] == actions[1] != first.predict(np.ones(2))[0]
    np.testing.assert_array_equal(before[0], np.random.get_state()[1])  # noqa: NPY002
    assert torch.equal(before[1], torch.get_rng_state())


def test_options_join_the_tuned_networks_or_replace_them():
    assert PPO(LQR, options={"policy_kwargs": {"log_std_init": -1}}).K is not None
    agent = PPO(LQR, policy=Policy(hidden=(5,)), options={"policy_kwargs": {"log_std_init": -1}})
    assert (agent.model.policy.action_net.in_features, agent.model.policy.log_std[0]) == (5, -1)
    with pytest.raises(ValueError, match="would ignore the policy's layers"):
        PPO(LQR, policy="mlp", options={"policy_kwargs": {"net_arch": [7]}})


def test_a_loaded_baseline_goes_on_with_its_discount(here):
    agent = A2C(LQR, seed=0).learn(3000)
    agent.save("agent.npz")
    assert load("agent.npz").model.gamma == agent.model.gamma < 0.999


class Written(KVWriter):
    def __init__(self):
        self.gaps = []

    def write(self, key_values, key_excluded, step=0):
        self.gaps += [key_values["pgenvs/gap"]] if "pgenvs/gap" in key_values else []


def test_the_callback_logs_on_every_learn_and_to_the_end():
    callback, written = GapCallback(LQR, every=100, episodes=8), Written()
    model = sb3.PPO("MlpPolicy", SB3VecEnv(LQR, 2), n_steps=32, n_epochs=1, seed=0)
    model.set_logger(Logger(None, [written]))
    for _ in range(2):
        model.learn(256, callback)
    assert [entry["steps"] for entry in callback.history] == [100, 200, 256] * 2
    assert written.gaps == [entry["gap"] for entry in callback.history]


@pytest.mark.parametrize("env", [LQR, LQG])
def test_the_callback_takes_models_with_memory(env):
    settings = {"n_steps": 8, "batch_size": 16, "n_epochs": 1}
    for model in (
        RecurrentPPO("MlpLstmPolicy", SB3VecEnv(env, 2), policy_kwargs={"lstm_hidden_size": 4}, **settings),
        sb3.PPO("MlpPolicy", VecFrameStack(SB3VecEnv(env, 2), 3), **settings),
    ):
        model.learn(16, callback := GapCallback(env, episodes=4))
        assert 0.5 < callback.history[-1]["gap"] < 20


def test_dict_observations_and_returns_beneath_each_envs_own_wrappers():
    def build():
        env = gym.wrappers.TransformReward(gym.make(LQR, max_episode_steps=2), doubled)
        return gym.wrappers.TimeAwareObservation(env, flatten=False)

    envs = SB3VecEnv(gym.vector.SyncVectorEnv([build] * 2))
    envs.reset()
    steps = [envs.step(np.zeros((2, 2))) for _ in range(2)]
    seen, _, _, infos = steps[-1]
    assert (seen["time"][0], infos[0]["terminal_observation"]["time"]) == (0, 2)
    assert infos[0]["episode"]["r"] == pytest.approx(sum(step[1][0] for step in steps) / 2)


def test_a_baselines_normaliser_undoes_its_own_rewards():
    agent = PPO("pgenvs/LQG-v0", seed=0).learn(1)
    envs, rewards = agent.model.env, np.array([0.5, 2.0]) * agent.rewards.centre
    assert agent.rewards.centre < 0
    np.testing.assert_allclose(envs.unnormalize_reward(envs.normalize_reward(rewards)), rewards, rtol=1e-5)
