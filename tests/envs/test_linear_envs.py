import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from helpers import LQG, LQR, assert_mean

import pgenvs
from pgenvs.wrappers import HistoryObservation


def test_five_steps_by_hand():
    env = gym.make(LQR, A=0.5, B=1, max_episode_steps=5)
    env.reset(options={"x0": 1})
    steps = [env.step([0]) for _ in range(5)]
    assert -sum(step[1] for step in steps) == 1.33203125
    assert [step[2:4] for step in steps] == [(False, False)] * 4 + [(False, True)]


def test_info_describes_the_gain_until_it_is_set_again():
    env, K = gym.make(LQR), np.full((2, 4), 0.1)
    assert env.reset(seed=0)[1]["C_K"] == pytest.approx(21.769937)
    env.reset(options={"K": K, "action_std": 0.5, "horizon": 20})
    expected = env.unwrapped.oracle.evaluate(K, action_std=0.5, horizon=20)
    K[:] = 0
    env.reset()[1]["grad_C"][:] = 0
    with pytest.raises(ValueError, match=r"Try K\.T"):
        env.unwrapped.set_gain(K.T)
    info = env.step(np.zeros(2))[4]
    for key in ("K", "P_K", "Sigma_K", "C_K", "grad_C", "stable"):
        np.testing.assert_array_equal(info[key], getattr(expected, key))
    assert info["C_opt"] == env.unwrapped.oracle.optimum(20).C_K


def test_info_holds_the_gradient_that_reinforce_samples():
    envs, rng = gym.make_vec(LQR, 100_000, max_episode_steps=10), np.random.default_rng(0)
    x, info = envs.reset(seed=0, options={"action_std": 0.5, "horizon": 10})
    scores, samples = 0, 0
    for _ in range(10):
        u = 0.5 * rng.standard_normal((100_000, 2))
        scores = scores - u[:, :, None] * x[:, None] / 0.25
        x, reward, *_ = envs.step(u)
        samples = samples - (reward - reward.mean())[:, None, None] * scores
    assert_mean(samples, info["grad_C"][0])


def test_regret_sums_to_the_excess_cost():
    env, K = gym.make(LQR, max_episode_steps=400), np.full((2, 4), 0.1)
    x, info = env.reset(seed=0, options={"K": K})
    excess, total = x @ (info["P_K"] - env.unwrapped.oracle.optimum().P_K) @ x, info["regret"]
    for _ in range(400):
        x, _, _, _, info = env.step(-K @ x)
        total += info["regret"]
    assert total == pytest.approx(excess)


@pytest.mark.parametrize(
    ("options", "on_reset", "on_step"),
    [
        ({}, True, True),
        ({"oracle": "reset"}, True, False),
        ({"oracle": "off"}, False, False),
        ({"plant": "heat-rod:states=33"}, True, False),
    ],
)
def test_oracle_modes(options, on_reset, on_step):
    env = gym.make(LQR, **options)
    assert ("P_K" in env.reset()[1], "P_K" in env.step(np.zeros(2))[4]) == (on_reset, on_step)


def test_the_action_box_is_five_times_the_optimal_rms_and_never_clips():
    for env in (gym.make(LQR), gym.make(LQG), gym.make(LQG, gamma=0.9)):
        out = pgenvs.rollout(env, env.unwrapped.oracle.optimum().K, 20_000, seed=0, record=True)
        np.testing.assert_allclose(
            env.action_space.high, 5 * np.sqrt(np.mean(out.actions**2, axis=0)).max(axis=0), rtol=0.03
        )
    env = gym.make(LQR, A=0, B=1, action_bound=2)
    env.reset()
    assert (env.action_space.high, env.step([50])[0], gym.make(LQR, A=0, B=1).action_space.high) == (2, 50, 1)


def test_a_diverging_lane_freezes_and_pays_more_than_any_step_before():
    env = gym.make(LQR, A=10, B=1, max_episode_steps=400)
    env.reset(options={"x0": 1})
    steps = [env.step([0]) for _ in range(400)]
    assert np.all(np.diff([step[1] for step in steps]) <= 0)
    assert (steps[20][0], steps[20][1]) == (steps[-1][0], steps[-1][1])
    assert (steps[0][4]["diverged"], steps[-1][4]["diverged"], env.reset()[1]["diverged"]) == (False, True, False)


def test_decayed_states_become_zero_and_not_subnormal():
    x = np.abs(pgenvs.rollout(gym.make(LQR, A=0.5, B=1), [[0.0]], 2, horizon=1200, record=True).observations)
    assert x[x > 0].min() ** 2 > np.finfo(float).tiny


@pytest.mark.parametrize("action", [[np.nan, 0], [0, np.inf], [0], np.zeros((1, 2)), None, ["a", "b"]])
def test_a_bad_action_is_refused_and_changes_nothing(action):
    env, twin = gym.make(LQG), gym.make(LQG)
    env.reset(seed=0), twin.reset(seed=0)
    with pytest.raises(ValueError, match="action must"):
        env.step(action)
    np.testing.assert_array_equal(env.step([1, 1])[0], twin.step([1, 1])[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gym.make(LQR, A=2 * np.eye(2), B=[1, 1]), "not stabilisable"),
        (lambda: gym.make(LQR, A=1), "both A and B"),
        (lambda: gym.make(LQR, sigma0=1), "Did you mean 'Sigma0'"),
        (lambda: gym.make(LQR, C=np.eye(4)), "LQG-v0"),
        (lambda: gym.make("pgenvs/Pendulum-v0", mas=1), "Did you mean 'mass'"),
        (lambda: gym.make("pgenvs/Pendulum-v0", mass=0), "mass must"),
        (lambda: gym.make(LQR).reset(options={"k": 0}), "Did you mean 'K'"),
        (lambda: gym.make(LQR).reset(options={"x0": [1, 2]}), "x0 must"),
        (lambda: gym.make_vec(LQR, 3, K=np.zeros((2, 2, 4))), "stack of 3"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: HistoryObservation(env, 3)])
def test_autoreset_modes_match_gymnasiums_with_lanes_out_of_step(mode, wrap):
    ours = wrap(gym.make_vec(LQG, 3, max_episode_steps=4, autoreset_mode=mode, gamma=0.9))
    theirs = gym.vector.SyncVectorEnv(
        [lambda: wrap(gym.make(LQG, max_episode_steps=4, gamma=0.9))] * 3, autoreset_mode=mode
    )
    assert ours.metadata["autoreset_mode"] is mode
    ours.reset(seed=[0, 1, 2]), theirs.reset(seed=[0, 1, 2])
    for t, actions in enumerate(np.random.default_rng(0).standard_normal((14, 3, 2))):
        found, expected = ours.step(actions), theirs.step(actions)
        for a, b in zip([*found[:4], found[4]["regret"]], [*expected[:4], expected[4]["regret"]], strict=True):
            np.testing.assert_allclose(a, b, atol=1e-12)
        done = found[3]
        if mode is AutoresetMode.SAME_STEP and done.any():
            np.testing.assert_allclose(*(np.stack(step[4]["final_obs"][done]) for step in (found, expected)))
            np.testing.assert_allclose(*(step[4]["final_info"]["state"][done] for step in (found, expected)))
        mask = np.array([False, t == 1, False]) | (done & (mode is AutoresetMode.DISABLED))
        if mask.any():
            np.testing.assert_allclose(*(envs.reset(options={"reset_mask": mask})[0] for envs in (ours, theirs)))


def test_a_vector_env_shares_one_gain_read_only_or_takes_one_per_lane():
    envs = gym.make_vec(LQR, 3)
    first, second = envs.reset()[1]["P_K"], envs.step(np.zeros((3, 2)))[4]["P_K"]
    assert (first.shape, first.flags.writeable, np.shares_memory(first, second)) == ((3, 4, 4), False, False)
    gains = np.multiply.outer([0, 0.1, -9], np.ones((2, 4)))
    assert envs.reset(options={"K": gains})[1]["stable"].tolist() == [True, True, False]
    assert "P_K" not in envs.step(np.zeros((3, 2)))[4]


def test_lqg_info_for_dynamic_and_history_controllers():
    env = gym.make(LQG)
    best = env.unwrapped.oracle.optimum().K
    info = env.reset(options={"K": best})[1]
    np.testing.assert_array_equal(info["K"], best.block)
    assert (info["C_K"], info["grad_C"].shape) == (info["C_opt"], (6, 6))
    stacked, K = HistoryObservation(gym.make(LQG), 2), np.full((2, 4), 0.02)
    assert stacked.reset()[1]["K"].shape == (2, 4)
    info = stacked.reset(options={"K": K})[1]
    assert pgenvs.optimality_gap(stacked, K).gap == pytest.approx(info["C_K"] / info["C_opt"] - 1)
    assert_mean(pgenvs.rollout(stacked, K, seed=0, horizon=300, record=True).costs[:, 100:].mean(axis=1), info["C_K"])


def test_human_rendering_opens_and_closes_a_window():
    from matplotlib import pyplot

    env = gym.make("pgenvs/Pendulum-v0", render_mode="human")
    env.reset(seed=0)
    assert pyplot.gcf().axes[0].images[0].get_array().shape == (400, 400, 3)
    env.close()
    assert not pyplot.get_fignums()


def test_ordinary_use_of_an_input_that_the_optimum_ignores_is_no_divergence():
    env, K = gym.make(LQR, A=0.5 * np.eye(2), B=np.eye(2), Q=np.diag([1, 1e-6])), 0.3 * np.eye(2)
    assert_mean(pgenvs.rollout(env, K, 4096, seed=0).cost, env.unwrapped.oracle.evaluate(K).C_K)
