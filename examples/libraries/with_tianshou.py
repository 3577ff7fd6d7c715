"""Tianshou's PPO on LQR-v0. Its policy is linear, so its gap is exact."""

import sys

import gymnasium as gym
import torch
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousCritic

import pgenvs


class Actor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.K = torch.nn.Parameter(torch.zeros(2, 4))

    def forward(self, obs, state=None, info=None):
        return -torch.as_tensor(obs, dtype=torch.float32) @ self.K.T, state


torch.manual_seed(0)
env, actor = gym.make("pgenvs/LQR-v0"), Actor()
envs = DummyVectorEnv([lambda: gym.make("pgenvs/LQR-v0")] * 16)
envs.seed(0)
policy = ProbabilisticActorPolicy(
    actor=actor,
    dist_fn=lambda mean: torch.distributions.Independent(torch.distributions.Normal(mean, 0.3), 1),
    action_space=env.action_space,
    action_scaling=False,
    action_bound_method=None,
)
critic = ContinuousCritic(preprocess_net=Net(state_shape=(4,), hidden_sizes=[64, 64]))
ppo = PPO(policy=policy, critic=critic, optim=AdamOptimizerFactory(lr=2e-3), gamma=0.95, gae_lambda=0.8, ent_coef=0)
ppo.run_training(
    OnPolicyTrainerParams(
        training_collector=Collector(ppo, envs, VectorReplayBuffer(1600, 16)),
        max_epochs=1,
        epoch_num_steps=16_000 if "--quick" in sys.argv else 100_000,
        collection_step_num_env_steps=1600,
        update_step_num_repetitions=5,
        batch_size=200,
        verbose=False,
        show_progress=False,
    )
)
print(f"exact gap {pgenvs.optimality_gap(env, actor.K.detach().numpy()).gap:.2%}")
