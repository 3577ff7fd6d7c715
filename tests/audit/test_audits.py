import gymnasium as gym
import numpy as np
import pytest
from helpers import LQR
from pgenvs.agents import estimators, make_estimator
from pgenvs.agents.audited import ESTIMATORS

import pgenvs
from pgenvs import audit_critic, audit_gradient

K = np.array([[0.1, -0.05]])
OBJECTIVE = {"action_std": 0.7, "horizon": 6}


@pytest.fixture(scope="module")
def env():
    return gym.make(LQR, A=[[0.8, 0.5], [-0.2, 0.6]], B=[0.3, 1], W=0.05, gamma=0.8)


@pytest.mark.parametrize(
    ("name", "critic"), [*[(name, "exact") for name in ESTIMATORS], ("baseline", "fitted"), ("importance", "fitted")]
)
def test_unbiased_estimators_pass(env, name, critic):
    estimator = make_estimator(
        name, episodes=4096 if name == "one-point" else 256, critic=critic, perturbation=0.03, **OBJECTIVE
    )
    assert audit_gradient(estimator, env, K, **OBJECTIVE).verdict == "unbiased"


def test_the_order_of_variance(env):
    names = "trajectory", "cost-to-go", "baseline"
    v0, v1, baselined = (
        audit_gradient(make_estimator(name, **OBJECTIVE), env, K, calls=1000, tolerance=1e-3, **OBJECTIVE)
        for name in names
    )
    assert v0.variance > v1.variance > baselined.variance


def without_outer_discount(env, K, rng):
    batch = pgenvs.rollout(env, K, 256, seed=int(rng.integers(2**32)), record=True, **OBJECTIVE)
    to_go = estimators.cost_to_go(batch, 0.8)
    return -np.einsum("et,eti,etj->ij", to_go, batch.exploration, batch.observations) / (0.7**2 * len(to_go))


RIGHT = make_estimator("baseline", episodes=256, **OBJECTIVE)


def test_a_forgotten_objective_and_an_ignored_generator_are_pointed_out(env):
    assert "say so with action_std" in str(audit_gradient(RIGHT, env, K, calls=2000))
    assert "say so" not in str(audit_gradient(lambda *each: -RIGHT(*each), env, K, **OBJECTIVE))
    fixed = audit_gradient(lambda env, K, _: RIGHT(env, K, np.random.default_rng(0)), env, K, calls=20, **OBJECTIVE)
    assert "must draw from rng" in str(fixed)
    assert "rng" not in str(audit_gradient(RIGHT, env, K, calls=20, **OBJECTIVE))


@pytest.mark.parametrize(
    ("estimator", "slip"),
    [
        (lambda *arguments: -RIGHT(*arguments), "flipped sign"),
        (lambda *arguments: RIGHT(*arguments) / 2, "constant factor of 0."),
        (without_outer_discount, "missing γᵗ"),
        (lambda *arguments: RIGHT(*arguments) * [1, 0], "None"),
    ],
)
def test_planted_bugs_fail_and_are_named(env, estimator, slip):
    audit = audit_gradient(estimator, env, K, **OBJECTIVE)
    assert audit.verdict == "biased"
    assert slip in str(audit.slip)


def test_a_missing_discount_is_caught_even_under_the_tolerance():
    audit = audit_gradient(lambda env, K, rng: -1.54838710, gym.make(LQR, A=0.5, B=1, gamma=0.9), 0)
    assert (audit.verdict, audit.truth.item()) == ("biased", pytest.approx(-1.49843913))
    assert "missing γᵗ" in audit.slip


def test_a_right_estimator_with_skewed_heavy_tails_is_seldom_called_biased():
    env = gym.make(LQR, A=0.5, B=1)
    truth = env.unwrapped.oracle.evaluate(0).grad_C

    def skewed(env, K, rng):
        return truth * rng.lognormal(-1.125, 1.5)

    assert sum(audit_gradient(skewed, env, 0, calls=500, seed=seed).verdict == "biased" for seed in range(100)) <= 1


def test_an_inconclusive_audit_says_how_many_calls_would_settle_it(env):
    estimator = make_estimator("cost-to-go", episodes=32, **OBJECTIVE)
    first = audit_gradient(estimator, env, K, calls=100, tolerance=0.1, **OBJECTIVE)
    assert first.verdict == "inconclusive"
    assert audit_gradient(estimator, env, K, calls=first.calls_needed, tolerance=0.1, **OBJECTIVE).verdict == "unbiased"


def test_bad_audits_are_refused(env):
    with pytest.raises(ValueError, match="estimate of call 1 must have shape"):
        audit_gradient(lambda *_: np.zeros((3, 3)), env, K)
    with pytest.raises(ValueError, match="infinite cost"):
        audit_gradient(RIGHT, env, 100 * K)
    with pytest.raises(ValueError, match="away from the optimum"):
        audit_gradient(RIGHT, env, env.unwrapped.oracle.optimum().K)


def test_critics(env):
    exact = env.unwrapped.oracle.values(K, action_std=0.7)
    cases = [
        (lambda x: exact.value(x), None),
        (lambda x, u: exact.q_value(x, u), None),
        (lambda x: -exact.value(x), "flipped sign"),
        (lambda x: exact.value(x) + 3, "offset of 3"),
        (lambda x, u: 2 * exact.q_value(x, u), "factor of 2"),
    ]
    for critic, slip in cases:
        audit = audit_critic(critic, env, K, action_std=0.7)
        assert audit.verdict == ("biased" if slip else "unbiased")
        assert str(slip) in str(audit.slip)
    assert audit_critic(env.unwrapped.oracle.values(K, **OBJECTIVE).q_value, env, K, **OBJECTIVE).error < 1e-12


def test_a_bias_under_the_tolerance_counts_as_none(env):
    truth = env.unwrapped.oracle.evaluate(K).grad_C
    assert audit_gradient(lambda env, K, rng: truth * rng.normal(0.96, 0.1), env, K).verdict == "unbiased"


def test_the_objective_defaults_to_that_of_info():
    env = gym.make(LQR, A=0.5, B=1)
    gradient = env.reset(options={"action_std": 0.5, "horizon": 5})[1]["grad_C"]
    assert audit_gradient(lambda *_: gradient, env, 0).verdict == "unbiased"


def test_a_rare_large_term_is_not_taken_for_a_bias():
    env, objective = gym.make("pgenvs/LQR-v0"), {"action_std": 0.5, "horizon": 20}
    g = env.unwrapped.oracle.evaluate(np.zeros((2, 4)), **objective).grad_C

    def verdict(chance, seed, calls):
        def estimator(env, K, rng):
            return g * (0.9 + 50 * (rng.random() < chance) + 0.05 * rng.standard_normal(g.shape))

        return audit_gradient(estimator, env, np.zeros((2, 4)), seed=seed, calls=calls, **objective).verdict

    assert "biased" not in [verdict(0.002, seed, calls) for seed in range(8) for calls in (500, 8000)]
    assert verdict(0, 0, 8000) == "biased"
