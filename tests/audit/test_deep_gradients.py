"""The gradients and critics that deep RL really computes."""

import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import LQR
from torch.distributions import Normal, TanhTransform, TransformedDistribution

import pgenvs
from pgenvs import audit_critic, audit_gradient

GAMMA, STEPS, STD, K = 0.7, 3, 0.7, np.array([[0.1, -0.05], [0.0, 0.2]])
PLANT = {"A": [[0.9, 0.5], [-0.2, 0.7]], "B": [[0.3, 0], [1, 0.5]], "Q": [1, 4], "x0_mean": [2, 0]}
DEEP = {"action_std": STD, "horizon": STEPS, "gamma": GAMMA, "bootstrap": True, "discount_steps": False}


@pytest.fixture(scope="module")
def env():
    return gym.make(LQR, **PLANT)


def one_step_actor_critic(bootstraps=True, normalised=False):
    """TD advantages from the exact discounted value, with no γᵗ."""
    values = pgenvs.Oracle(pgenvs.LinearPlant(**PLANT, gamma=GAMMA)).values(K, action_std=STD)

    def estimator(env, K, rng):
        out = pgenvs.rollout(env, K, 1024, seed=rng.integers(2**32), action_std=STD, horizon=STEPS, record=True)
        V = values.value(out.path)
        V[:, -1] *= bootstraps
        advantage = out.costs + GAMMA * V[:, 1:] - V[:, :-1]
        if not bootstraps:
            advantage = np.stack([advantage[:, t:] @ GAMMA ** np.arange(STEPS - t) for t in range(STEPS)], axis=1)
        if normalised:
            advantage = (advantage - advantage.mean()) / advantage.std()
        return -np.einsum("et,eti,etj->ij", advantage, out.exploration, out.observations) / (STD**2 * 1024)

    return estimator


@pytest.mark.parametrize(
    ("estimator", "changes", "verdict", "slip"),
    [
        ({}, {}, "unbiased", "None"),
        ({"bootstraps": False}, {}, "biased", "not bootstrapped"),
        ({}, {"bootstrap": False}, "biased", "pass bootstrap=True"),
        ({}, {"discount_steps": True}, "biased", "pass discount_steps=False"),
        ({"normalised": True}, {}, "biased", "constant factor"),
        ({"normalised": True}, {"direction": True}, "unbiased", "None"),
        ({"normalised": True}, {"direction": True, "gamma": 0.2}, "biased", ""),
    ],
)
def test_bootstrapping_and_normalised_advantages(env, estimator, changes, verdict, slip):
    audit = audit_gradient(one_step_actor_critic(**estimator), env, K, **DEEP | changes)
    assert audit.verdict == verdict
    assert slip in str(audit.slip)


def test_a_sampled_truth_is_the_oracles_for_the_same_target(env):
    module = torch.nn.Linear(2, 2, bias=False)
    module.weight.data = torch.tensor(-K)
    exact = audit_gradient(one_step_actor_critic(), env, K, calls=20, **DEEP).truth
    A, B = np.array(PLANT["A"]), np.array(PLANT["B"])
    own = {"f": lambda x, u: A @ x + B @ u, "cost": lambda x, u: x[0] ** 2 + 4 * x[1] ** 2 + u @ u}
    same = gym.make("pgenvs/Nonlinear-v0", **own, x0_mean=[2, 0], action_bound=[99, 99])
    for audit in (
        audit_gradient(lambda *_: torch.tensor(-exact.ravel()), env, module, **DEEP),
        audit_gradient(lambda *_: exact, same, K, **DEEP),
    ):
        assert audit.verdict == "unbiased"
        assert audit.doubt > 0


def test_a_time_varying_gain(env):
    gains, objective = pgenvs.TimeVaryingGain(np.array([K, 2 * K])), {"action_std": STD, "horizon": STEPS}

    def estimator(env, gains, rng):
        out = pgenvs.rollout(env, gains, 4096, seed=rng.integers(2**32), record=True, **objective)
        to_go = np.cumsum(out.costs[:, ::-1], axis=1)[:, ::-1]
        each = -np.einsum("et,eti,etj->tij", to_go - to_go.mean(axis=0), out.exploration, out.observations)
        return np.array([each[0], each[1:].sum(axis=0)]) / (STD**2 * 4096)

    assert audit_gradient(estimator, env, gains, **objective).verdict == "unbiased"
    assert audit_gradient(lambda *a: estimator(*a)[::-1], env, gains, **objective).verdict == "biased"


class Gaussian(torch.nn.Module):
    def __init__(self, squashed):
        super().__init__()
        self.mean, self.squashed = torch.nn.Linear(2, 2), squashed
        self.log_std = torch.nn.Parameter(torch.full((2,), -0.5))

    def forward(self, x):
        normal = Normal(0.3 * self.mean(x), self.log_std.exp())
        return TransformedDistribution(normal, TanhTransform()) if self.squashed else normal


@pytest.mark.parametrize(
    ("squashed", "bug", "slip"),
    [
        (False, None, None),
        (True, None, None),
        (False, "mean", "constant factor of 0.[45]"),
        (False, "sign", "entropy bonus with the wrong sign"),
        (True, "unsquashed", "None"),
    ],
)
def test_a_learnt_sigma_a_squashed_policy_and_the_bugs_that_move_no_fixed_point(env, squashed, bug, slip):
    torch.manual_seed(0)
    bonus, envs = 3.0 * (bug != "mean"), gym.make_vec(LQR, 2048, **PLANT, oracle="off")

    def estimator(env, policy, rng):
        torch.manual_seed(rng.integers(2**32))
        y, log_probs, costs, entropy = envs.reset(seed=int(rng.integers(2**32)))[0], [], [], 0
        for _ in range(2):
            pi = policy(torch.tensor(y).float())
            u = pi.sample()
            log_probs.append(pi.log_prob(u).mean(1) if bug == "mean" else pi.log_prob(u).sum(1))
            entropy += (
                (-pi.log_prob(pi.rsample()) if squashed and not bug else getattr(pi, "base_dist", pi).entropy())
                .sum(1)
                .mean()
            )
            y, rewards, *_ = envs.step(u.numpy())
            costs.append(torch.tensor(-rewards + rewards.mean()))
        loss = (log_probs[0] * (costs[0] + costs[1]) + log_probs[1] * costs[1]).mean()
        return torch.autograd.grad(loss + (bonus if bug == "sign" else -bonus) * entropy, list(policy.parameters()))

    audit = audit_gradient(estimator, env, Gaussian(squashed), horizon=2, entropy=bonus, calls=2000, tolerance=0.1)
    assert audit.verdict == ("biased" if bug else "unbiased")
    assert re.search(str(slip), str(audit.slip))


def test_a_sampled_truth_is_refined_until_it_can_decide():
    env, gain = gym.make("pgenvs/Pendulum-v0", task="balance", observe="state"), np.array([[0.0, 8, 1.5]])
    objective = {"action_std": 0.5, "horizon": 10}
    g = pgenvs.reference_gradient(env, gain, episodes=1_000_000, seed=9, **objective).grad
    coarse = pgenvs.reference_gradient(env, gain, **objective)
    assert 3 * np.linalg.norm(coarse.grad_stderr) > 0.03 * np.linalg.norm(g)

    def estimator(env, K, rng):
        return g + 0.2 * np.linalg.norm(g) * rng.standard_normal(g.shape)

    first = audit_gradient(estimator, env, gain, calls=100, tolerance=0.03, **objective)
    assert first.verdict == "inconclusive"
    assert (
        audit_gradient(estimator, env, gain, calls=first.calls_needed, tolerance=0.03, **objective).verdict
        == "unbiased"
    )


def test_a_critic_of_reward_in_its_own_scale_and_discount(env):
    values = pgenvs.Oracle(pgenvs.LinearPlant(**PLANT, gamma=GAMMA)).values(K, action_std=STD)

    class Critic(torch.nn.Module):
        def forward(self, x):
            return -0.1 * ((x @ torch.tensor(values.P[0]).float()) * x).sum(1, keepdim=True) - 0.1 * values.constant[0]

    def verdict(**options):
        return audit_critic(
            Critic(), env, K, **{"action_std": STD, "gamma": GAMMA, "predicts": "reward"} | options
        ).verdict

    assert [verdict(scale=0.1), verdict(scale=None)] == ["unbiased"] * 2
    assert [verdict(), verdict(scale=0.1, gamma=0.9), verdict(scale=None, predicts="cost")] == ["biased"] * 3
