"""Stable-Baselines3 on LQR-v0, with the gap logged as it trains."""

import sys

import torch
from pgenvs.agents import GapCallback, SB3VecEnv
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import pgenvs

ENV = "pgenvs/LQR-v0"
network = {"net_arch": {"pi": [], "vf": [64, 64]}, "log_std_init": -1.0, "activation_fn": torch.nn.SiLU}
model = PPO(
    "MlpPolicy",
    VecNormalize(SB3VecEnv(ENV, 16), norm_obs=False),
    n_steps=100,
    batch_size=200,
    gamma=0.95,
    gae_lambda=0.6,
    learning_rate=2e-3,
    policy_kwargs=network,
    seed=0,
)
callback = GapCallback(ENV, every=20_000)
model.learn(1600 if "--quick" in sys.argv else 120_000, callback)

print(*callback.history, sep="\n")
print(f"sampled gap of the network {pgenvs.optimality_gap(ENV, model).gap:.2%}")
print(f"exact gap of its gain {callback.history[-1]['linear_gap']:.2%}")
