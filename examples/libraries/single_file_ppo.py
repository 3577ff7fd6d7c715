"""PPO in one file, in the manner of CleanRL, and its audit. Break a marked line to see the audit name the bug."""

import sys

import gymnasium as gym
import numpy as np
import torch
from torch import nn

import pgenvs

LANES, ROLLOUT, EPOCHS, MINIBATCHES = 16, 32, 4, 4
RATE, LAMBDA, CLIP = 3e-3, 0.95, 0.2


def network(inputs, outputs, last_gain):
    layers = nn.Sequential(nn.Linear(inputs, 64), nn.Tanh(), nn.Linear(64, outputs))
    nn.init.orthogonal_(layers[-1].weight, last_gain)
    nn.init.zeros_(layers[-1].bias)
    return layers


def train(env_id, *, steps, gamma, seed):
    torch.manual_seed(seed)
    envs = gym.make_vec(env_id, LANES)  # Next-step autoreset, which is Gymnasium's default.
    (n,), (m,) = envs.single_observation_space.shape, envs.single_action_space.shape
    actor, critic, log_std = network(n, m, 0.01), network(n, 1, 1.0), nn.Parameter(torch.zeros(m))
    optimiser = torch.optim.Adam([*actor.parameters(), *critic.parameters(), log_std], RATE)

    def policy(observations):
        return torch.distributions.Normal(actor(observations), log_std.exp())

    obs, done = torch.tensor(envs.reset(seed=seed)[0]).float(), torch.zeros(LANES, dtype=torch.bool)
    for _ in range(max(steps // (LANES * ROLLOUT), 1)):
        rows = []
        with torch.no_grad():
            for _ in range(ROLLOUT):
                action = policy(obs).sample()
                clipped = np.clip(action.numpy(), envs.single_action_space.low, envs.single_action_space.high)
                after, reward, terminated, truncated = map(torch.tensor, envs.step(clipped)[:4])
                real = ~done  # ← The step after an episode's end is only a filler.
                obs, before, done = after.float(), obs, terminated | truncated
                rows.append((before, action, reward.float(), obs, terminated, done, real))
            x, u, rewards, following, terminated, ended, real = map(torch.stack, zip(*rows, strict=True))
            values, log_probs = critic(x)[..., 0], policy(x).log_prob(u).sum(-1)
            advantages = rewards + gamma * ~terminated * critic(following)[..., 0] - values  # ← Not `ended`.
            for t in reversed(range(ROLLOUT - 1)):
                advantages[t] += gamma * LAMBDA * ~ended[t] * advantages[t + 1]  # ← Not `terminated`.

        x, u, log_probs, returns, advantages = (
            each[real] for each in (x, u, log_probs, advantages + values, advantages)
        )
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        for _ in range(EPOCHS):
            for batch in torch.randperm(len(x)).chunk(MINIBATCHES):
                ratio = (policy(x[batch]).log_prob(u[batch]).sum(-1) - log_probs[batch]).exp()
                gain = torch.minimum(ratio * advantages[batch], ratio.clamp(1 - CLIP, 1 + CLIP) * advantages[batch])
                loss = -gain.mean() + 0.5 * (critic(x[batch])[:, 0] - returns[batch]).square().mean()
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
    return actor


if __name__ == "__main__":
    sys.exit(not pgenvs.audit_learner(train))
