import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3 as sb3
from helpers import LQG, LQR, finite_differences
from pgenvs.agents import ARS, PPO, REINFORCE, SAC, Agent, GapCallback, Policy, SB3VecEnv, load, make_agent, storage
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import pgenvs


@pytest.mark.parametrize("kind", [ARS, REINFORCE])
def test_k_is_the_policy_and_a_seed_fixes_the_run(kind):
    agent, x = kind(LQR, seed=0), 100 * np.random.default_rng(0).standard_normal((3, 4))
    assert not agent.K.any()
    np.testing.assert_allclose(agent.learn(4000).learn(4000).predict(x)[0], -x @ agent.K.T)
    np.testing.assert_array_equal(agent.K, kind(gym.make_vec(LQR, 3), seed=0).learn(8000).K)
    assert agent.num_timesteps == agent.env.unwrapped.task.simulated
    assert kind(LQR, seed=0).learn(10**9, lambda agent: agent.updates < 3).updates == 3


def test_ars_with_equal_returns_stands_still():
    env = gym.wrappers.TransformReward(gym.make(LQR, max_episode_steps=5), lambda reward: 1.0)
    assert not ARS(env, seed=0).learn(400).K.any()


@pytest.mark.parametrize("name", ["ars", "reinforce", "npg", "cem", "lspi", "identification"])
def test_an_exploding_plant_leaves_everything_finite(name):
    agent = make_agent(name, gym.make(LQR, A=10, B=1, max_episode_steps=400), seed=0).learn(30_000)
    assert all(np.isfinite(array).all() for array in agent.arrays().values())


@pytest.mark.parametrize(
    "policy", [Policy(), Policy(hidden=(3, 2), history=2), Policy(memory=2), Policy(hidden=(3,), memory=1)]
)
def test_backpropagation_matches_finite_differences(policy):
    agent = REINFORCE(LQG, seed=0, policy=policy, horizon=6).learn(200)
    batch = pgenvs.rollout(LQG, agent, 3, seed=0, action_std=0.1, horizon=6, record=True)
    upstream, weights = np.random.default_rng(0).standard_normal(batch.actions.shape), agent.policy.weights
    gradient = agent.coordinates.to_search(agent.policy.backward(batch, upstream))

    def total(step):
        agent.policy.weights = weights + agent.coordinates.to_weights(step)
        return np.sum(upstream * agent.policy.means(batch))

    np.testing.assert_allclose(gradient, finite_differences(total, np.zeros(len(weights))), atol=1e-6)


def test_sb3s_evaluate_policy_carries_a_policys_memory():
    env = gym.make(LQG, Sigma0=0, x0_mean=[1, 1, 0, 0], W=0, V=0)
    agent = ARS(env, seed=0, policy=Policy(history=2, memory=1)).learn(20_000)
    assert evaluate_policy(agent, Monitor(env), 2)[0] == pytest.approx(-pgenvs.rollout(env, agent, 1).cost[0], abs=1e-4)


@pytest.mark.parametrize("name", ["ars", "reinforce", "gradient-descent"])
def test_norm_bound(name):
    assert 0.2 < np.linalg.norm(make_agent(name, LQR, seed=0, max_norm=0.3).learn(20_000).K, 2) <= 0.3 + 1e-12


@pytest.mark.parametrize(
    ("name", "env", "settings", "message"),
    [
        ("lspi", "pgenvs/LQRPixels-v0", {}, "whole state"),
        ("identification", LQG, {}, "whole state"),
        ("gradient-descent", "pgenvs/Pendulum-v0", {}, "linear pgenvs env"),
        ("reinforce", LQG, {"critic": "exact"}, "shows its state"),
        ("ars", "CartPole-v1", {}, "must be a Box"),
        ("ars", LQR, {"stepsize": 1}, "Did you mean 'step_size'"),
        ("ars", LQR, {"top": 99}, "top must"),
        ("ppo", LQR, {"options": {"nsteps": 1}}, "n_steps"),
    ],
)
def test_an_agent_that_cannot_run_says_why_at_once(name, env, settings, message):
    with pytest.raises(ValueError, match=message):
        make_agent(name, env, **settings)


def test_damaged_foreign_and_mismatched_files(here, monkeypatch):
    agent = ARS(LQR, seed=0).learn(1)
    agent.save("good.npz")
    (here / "cut.npz").write_bytes((here / "good.npz").read_bytes()[:500])
    np.savez("foreign.npz", x=1)
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT", 3)
        agent.save("future.npz")
    for name, message in [
        ("cut", "Cannot read"),
        ("foreign", "lacks 'header'"),
        ("future", "format 3"),
        ("absent", "No such file"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(f"{name}.npz")
    with pytest.raises(ValueError, match="holds ARS"):
        REINFORCE.load("good.npz")
    with pytest.raises(ValueError, match="shapes"):
        ARS.load("good.npz", LQG)


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_the_vec_env_adapter_resets_in_the_same_step(mode):
    ours, single = (SB3VecEnv(LQR, 2, max_episode_steps=3, autoreset_mode=mode, info_keys=["regret"]), gym.make(LQR))
    ours.seed(0)
    np.testing.assert_array_equal(ours.reset()[0], single.reset(seed=0)[0])
    for _ in range(3):
        observations, rewards, done, infos = ours.step(np.ones((2, 2)))
        last, reward, _, _, info = single.step(np.ones(2))
        assert (rewards[0], infos[0]["regret"]) == pytest.approx((reward, info["regret"]))
    assert done.all()
    assert infos[0]["TimeLimit.truncated"]
    np.testing.assert_allclose(infos[0]["terminal_observation"], last)
    np.testing.assert_allclose(observations[0], single.reset()[0])


def test_pixels_go_into_cnn_policy_as_they_are():
    options = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}
    assert sb3.PPO("CnnPolicy", pgenvs.wrappers.ImageObservation(gym.make(LQR)), **options).learn(8).num_timesteps == 8
    agent = PPO("pgenvs/PendulumPixels-v0", num_envs=2, options=options).learn(16)
    assert agent.predict(agent.env.reset()[0])[0] in agent.env.action_space


def test_sac_replays_the_images_that_the_env_showed():
    env = gym.make("pgenvs/LQRPixels-v0", max_episode_steps=3)
    agent = SAC(env, num_envs=1, options={"learning_starts": 6, "batch_size": 4, "buffer_size": 20}).learn(8)
    buffer = agent.model.replay_buffer
    assert buffer.observations.shape[2:] == (3, 64, 64)
    np.testing.assert_array_equal(buffer.next_observations[:2], buffer.observations[1:3])
    assert (
        buffer.next_observations[2] != buffer.observations[3]
    ).any()  # The last image, not the next episode's first.
    assert agent.predict(env.reset()[0])[0] in env.action_space


def test_an_update_that_goes_around_collect_is_counted_and_one_without_steps_is_stopped():
    class Around(Agent):
        def update(self):
            pgenvs.rollout(self.env, self.K, 3)

    class Idle(Agent):
        def update(self):
            pass

    agent = Around(LQR).learn(2000, lambda agent: agent.updates < 50)
    assert 2000 <= agent.num_timesteps == agent.env.unwrapped.task.simulated < 2300
    with pytest.raises(RuntimeError, match="counts no steps"):
        Idle(LQR).learn(2000, lambda agent: agent.updates < 2000)


def test_a_students_slips_are_named():
    with pytest.raises(ValueError, match="flat"):
        ARS(LQR).move(np.ones((2, 4)))
    with pytest.raises(NotImplementedError, match="update"):
        Agent(LQR).learn(1)
    with pytest.raises(ValueError, match="gets a batch"):
        pgenvs.rollout(LQR, lambda x: -np.ones((2, 4)) @ x, 9)


@pytest.mark.parametrize("kind", [sb3.PPO, sb3.SAC])
def test_the_callback_logs_the_gap_and_the_critics_error(kind):
    options = {"n_steps": 32} if kind is sb3.PPO else {"learning_starts": 250}
    callback = GapCallback(LQR, every=128)
    kind("MlpPolicy", SB3VecEnv(LQR, 4), seed=0, gamma=0.9, **options).learn(256, callback)
    first = callback.history[0]
    assert first["steps"] == 128
    assert first["critic_error"] == pytest.approx(1, abs=0.1)  # An untrained critic explains nothing.
    if kind is sb3.PPO:  # Its first policy is nearly the zero gain.
        assert first["linear_gap"] == pytest.approx(3.02, abs=0.3)
        assert first["gap"] == pytest.approx(3.02, abs=1.5)
