import functools
import os
import time

import gymnasium as gym
import numpy as np
import pytest
import small_learners
from gymnasium.utils.env_checker import check_env
from pgenvs.agents.experiments.cli import main

import pgenvs
from pgenvs.envs.probes import PROBES

audit = functools.partial(pgenvs.audit_learner, workers=1, quiet=True)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", PROBES)
def test_a_probe_works_in_every_form(name):
    env_id = f"pgenvs:pgenvs-probes/{name}-v0"
    if PROBES[name].length > 1 or PROBES[name].terminates:  # The checker allows no truncation at the first step.
        check_env(gym.make(env_id).unwrapped)
    steps = []
    for mode in ("sync", "async", "vector_entry_point"):
        envs = gym.make_vec(env_id, 2, mode)
        envs.reset(seed=0)
        steps.append(np.column_stack([envs.step(np.full(envs.action_space.shape, 0.3)) for _ in range(5)][-1][:4]))
        envs.close()
    assert np.ptp(steps, axis=0).max() == 0


@pytest.mark.parametrize("name", [name for name in PROBES if name != "ActionBounds"])
def test_the_expected_gain_is_the_best_for_the_true_discounted_return(name):
    """By a parabola through three values of the first action that has a cue, with 0 after it and the same noise."""
    kind, inputs = PROBES[name], len(PROBES[name].expected)

    def value(a):
        env = kind()
        y, total, t = env.reset(seed=0)[0], 0, 0
        while t < 2:
            acts = t == 0 and y[0] != 0
            y, reward, terminated, *_ = env.step(a * y[0] if acts else np.zeros(inputs))
            total, t = total + kind.gamma**t * reward * (acts or t), t + (acts or t > 0)
            if terminated:
                break
        return total

    for along, expected in zip(np.eye(inputs), kind.expected, strict=True):
        low, middle, high = (value(size * along) for size in (-1, 0, 1))
        assert (high - low) / 2 / (2 * middle - low - high) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("learner", "bug", "finding"),
    [
        *(("ppo", *each) for each in small_learners.PPO_BUGS.items()),
        *(("td3", bug, small_learners.TD3_BUGS[bug]) for bug in ("learns from the filler", "tanh twice")),
    ],
)
def test_a_planted_bug_is_named_first(learner, bug, finding):
    found = audit(functools.partial(getattr(small_learners, learner), bug=bug))
    assert (found.verdict, found.findings[0], bool(found)) == ("failed", finding, False)
    assert f"Likeliest bug: {finding}" in str(found)


@pytest.mark.parametrize(("learner", "bug"), [("ppo", None), ("ppo", "next-step"), ("td3", None)])
def test_a_right_learner_passes(learner, bug):
    found = audit(functools.partial(getattr(small_learners, learner), bug=bug))
    assert (found.verdict, found.findings, bool(found)) == ("passed", [], True)


def test_a_slow_learner_gets_more_steps_or_is_inconclusive():
    slow = functools.partial(small_learners.ppo, rate=5e-4)
    assert audit(slow).verdict == "passed"
    assert audit(slow, most_steps=3000).verdict == "inconclusive"
    idle = audit(lambda env_id, **_: lambda y: np.zeros((len(y), *gym.make(env_id).action_space.shape)))
    assert (idle.verdict, idle.findings) == ("inconclusive", ["no-learning"])


def test_slow_calls_go_to_other_processes_and_give_the_same_gains(tmp_path):
    def train(env_id, **options):
        time.sleep(0.8 * ("Learning" in env_id))
        (tmp_path / str(os.getpid())).touch()
        return small_learners.ppo(env_id, **options)

    gains = [np.concatenate([trial.gains for trial in audit(train, workers=workers).trials]) for workers in (2, 1)]
    np.testing.assert_allclose(*gains)
    assert len(list(tmp_path.iterdir())) > 1


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (lambda env_id, **_: {}["oops"], r"(?s)train failed on the probe Learning.*KeyError: 'oops'"),
        (lambda env_id: None, r"(?s)probe Learning.*unexpected keyword argument 'steps'"),
        (lambda env_id, **_: None, "probe Learning.*returned None, which does not act as a policy"),
        (lambda env_id, **_: lambda y: y, r"probe Learning.*must return actions of shape \(64, 2\)"),
    ],
)
def test_a_broken_train_is_explained(train, message):
    with pytest.raises(ValueError, match=message):
        audit(train)


def test_the_command(capsys):
    assert main(["audit-learner", "small_learners:ppo", "--workers", "1"]) == 0
    assert "Verdict: passed" in capsys.readouterr().out
    assert main(["audit-learner", "small_learners:ppo", "--most-steps", "600"]) == 1
    assert main(["audit-learner", "small_learners:pp"]) == 2
