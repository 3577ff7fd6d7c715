"""One update of each algorithm against its formula, written out in loops, on a fixed batch with γ < 1."""

import gymnasium as gym
import numpy as np
import pytest
from helpers import LQR, finite_differences, kronecker, random_plant
from pgenvs.agents import ACKTR, ARS, REINFORCE, SVPG, NaturalPolicyGradient, estimators, make_agent, maximise
from pgenvs.agents.ars import ars_direction
from pgenvs.agents.sampling import sampling_gradient
from pgenvs.agents.svpg import stein_directions

import pgenvs

GAMMA, LAM, STD = 0.8, 0.6, np.array([0.3, 0.5])
AS_WRITTEN = {"whiten": False, "grow_horizon": False, "grow_discount": False, "adapt_step": False, "step_size": 0.01}
RNG = np.random.default_rng(0)


def one_update(kind, **settings):
    """Return an agent, the batch of its second update, the critic's values of it, and the step in the weights."""
    env = gym.make(LQR, gamma=GAMMA, max_episode_steps=7)
    agent = kind(env, seed=0, action_std=STD, episodes=20, lam=LAM, **AS_WRITTEN | settings).learn(1)
    collect, seen, before = agent.collect, [], agent.policy.weights

    def spy(*arguments, **options):
        batch = collect(*arguments, **options)
        seen.append((batch, agent.critic.values(batch).copy()))
        return batch

    agent.collect = spy
    agent.learn(1)
    return agent, *seen[0], agent.policy.weights - before


def scores_and_gradient(batch, V):
    """Return (γᵗ, ∇log π) at every step, and Σ γᵗ·Σₖ(γλ)ᵏδₜ₊ₖ·∇log π, for u = W·y + ε."""
    scores, gradient = [], 0
    for e, t in np.ndindex(batch.costs.shape):
        psi = sum((GAMMA * LAM) ** (k - t) * (batch.costs[e, k] + GAMMA * V[e, k + 1] - V[e, k]) for k in range(t, 7))
        scores.append((GAMMA**t, np.outer(batch.exploration[e, t] / STD**2, batch.observations[e, t]).ravel()))
        gradient = gradient + GAMMA**t * psi * scores[-1][1]
    return scores, gradient


def assert_same_direction(found, expected):
    np.testing.assert_allclose(found / np.linalg.norm(found), expected / np.linalg.norm(expected), atol=1e-6)


def test_reinforce_steps_against_the_discounted_gae_gradient():
    agent, batch, V, step = one_update(REINFORCE)
    scale = np.repeat(agent.facts.action_scale, 4)  # Each input is searched in its own scale.
    assert_same_direction(step, -(scale**2) * scores_and_gradient(batch, V)[1])


def test_the_natural_gradient_solves_with_the_fisher_matrix():
    _, batch, V, step = one_update(NaturalPolicyGradient, damping=1e-12)
    scores, gradient = scores_and_gradient(batch, V)
    assert_same_direction(step, -np.linalg.solve(sum(weight * np.outer(s, s) for weight, s in scores), gradient))


def test_acktr_solves_with_the_kronecker_factors():
    _, batch, V, step = one_update(ACKTR, damping=1e-12)
    weights = GAMMA ** np.arange(7)
    G, A = (
        np.einsum("t,eti,etj->ij", weights, each, each) for each in (batch.exploration / STD**2, batch.observations)
    )
    assert_same_direction(step, -np.linalg.solve(np.kron(G, A), scores_and_gradient(batch, V)[1]))


def test_ars_keeps_its_best_directions():
    ahead, behind, v = np.array([5.0, 1, 9, 4]), np.array([6.0, 7, 8, 2]), RNG.standard_normal((4, 3))
    expected = ((1 - 7) * v[1] + (4 - 2) * v[3]) / (2 * np.std([1, 7, 4, 2]))
    np.testing.assert_allclose(ars_direction(ahead, behind, v, 2), expected)


def test_ars_takes_the_papers_step():
    agent = ARS(LQR, seed=0, directions=5, top=2, decay=0, perturbation=0.1, **AS_WRITTEN).learn(1)
    try_steps, seen, before = agent.try_steps, [], agent.policy.weights
    agent.try_steps = lambda steps, *rest: seen.extend([steps / 0.1, try_steps(steps, *rest)]) or seen[1]
    agent.learn(1)
    v, (ahead, behind) = seen[0][:5], seen[1].reshape(2, 5)
    best = sorted(range(5), key=lambda k: min(ahead[k], behind[k]))[:2]
    step = -0.01 / (2 * np.std([ahead[best], behind[best]])) * sum((ahead[k] - behind[k]) * v[k] for k in best)
    np.testing.assert_allclose(agent.policy.weights - before, np.repeat(agent.facts.action_scale, 4) * step)


def test_stein_directions_share_gradients_and_repel():
    particles, gradients = RNG.standard_normal((2, 3, 2))
    h = np.median([np.sum((particles[i] - particles[j]) ** 2) for i, j in [(0, 1), (0, 2), (1, 2)]]) / np.log(4)
    for theta, found in zip(particles, stein_directions(particles, gradients, 0.7), strict=True):

        def kernel(other, theta=theta):
            return np.exp(-np.sum((other - theta) ** 2) / h)

        terms = [kernel(p) * g - 0.7 * finite_differences(kernel, p) for p, g in zip(particles, gradients, strict=True)]
        np.testing.assert_allclose(found, sum(terms) / sum(map(kernel, particles)), atol=1e-8)


def test_svpgs_particles_move_apart_where_the_cost_is_flat():
    env = gym.wrappers.TransformReward(gym.make(LQR, max_episode_steps=3), lambda reward: 0.0)
    agent = SVPG(env, seed=0, estimator="cost-to-go", episodes=2, temperature=0.01)
    before = agent.offsets.std(axis=0).sum()
    assert agent.learn(1).offsets.std(axis=0).sum() > 1.01 * before


class Countdown(gym.Env):
    """Costs 1 a step, and terminates after a number of steps that depends on the seed."""

    observation_space = action_space = gym.spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(1, 8)
        return np.float32([self.left]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left]), -1.0, bool(self.left == 0), False, {}


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_no_cost_is_counted_after_termination(mode):
    envs = gym.vector.SyncVectorEnv([Countdown] * 6, autoreset_mode=mode)
    batch = pgenvs.rollout(envs, [[0.0]], 9, seed=0, horizon=10, action_std=0.1, record=True)
    steps = batch.path[:, 0, 0]
    assert np.ptp(steps) > 2
    for found in (batch.cost, batch.lengths, batch.costs.sum(axis=1), estimators.cost_to_go(batch, 1.0)[:, 0]):
        np.testing.assert_array_equal(found, steps)


@pytest.mark.parametrize("critic", ["quadratic", "network"])
def test_a_critic_expects_nothing_after_termination(critic):
    agent = REINFORCE(gym.wrappers.TimeLimit(Countdown(), 10), seed=0, critic=critic, gamma=0.9).learn(3000)
    batch = agent.collect(10, action_std=0.1)
    left = np.maximum(batch.path[:, :1, 0] - np.arange(batch.path.shape[1]), 0)
    values = agent.critic.values(batch)
    assert not values[left == 0].any()
    np.testing.assert_allclose(values, (1 - 0.9**left) / 0.1, atol=0.3)


@pytest.mark.parametrize("name", ["gradient-descent", "natural-gradient"])
def test_exact_descent_with_a_fixed_step(name):
    env = gym.make(LQR)
    oracle, K = env.unwrapped.oracle, np.zeros((2, 4))
    for _ in range(3):
        r = oracle.evaluate(K)
        K = K - 1e-3 * r.grad_C @ (np.linalg.inv(r.Sigma_K) if "natural" in name else np.eye(4))
    np.testing.assert_allclose(make_agent(name, env, step_size=1e-3, line_search=False).learn(300).K, K)
    with pytest.raises(ValueError, match="too large"):
        make_agent(name, env, step_size=9.0, line_search=False).learn(300)


def test_the_kronecker_form_is_the_value_matrix():
    oracle, K = pgenvs.Oracle(random_plant(0, sensors=True, gamma=0.9)), 0.05 * RNG.standard_normal((2, 2))
    np.testing.assert_allclose(oracle.kronecker(K), oracle.evaluate(K).P_K)
    plant = pgenvs.load_plant("two-carts")
    np.testing.assert_allclose(pgenvs.Oracle(plant).kronecker(np.zeros((2, 4))), kronecker(plant.A, plant.Q))
    assert np.isinf(oracle.kronecker(1e3 * K)).all()


def test_sampling_maximises_a_plain_function_in_any_family():
    np.testing.assert_allclose(maximise(lambda x: -np.sum((x - [1, 2]) ** 2), [0, 0], seed=0)[-1], [1, 2], atol=0.05)

    class Coins:
        def sample(self, theta, count, rng):
            return rng.random((count, len(theta))) < 1 / (1 + np.exp(-theta))

        def score(self, theta, x):
            return x - 1 / (1 + np.exp(-theta))

    found = maximise(lambda x: x @ [1, -1, 1], np.zeros(3), family=Coins(), step_size=1, seed=0)[-1]
    assert np.all(found * [1, -1, 1] > 3)


def test_the_samplings_baseline_leaves_each_sample_out():
    scores, values = RNG.standard_normal((2, 4))
    expected = np.mean([s * (h - (values.sum() - h) / 3) for s, h in zip(scores, values, strict=True)])
    assert sampling_gradient(scores, values, baseline=True) == pytest.approx(expected)
