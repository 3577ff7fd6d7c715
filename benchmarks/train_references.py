"""Train the best known controllers of our own plants, and store those that beat the plant's own law.

python benchmarks/train_references.py [NAME ...]
"""

import sys

import gymnasium as gym
import numpy as np
from pgenvs.agents import Pathwise, Policy, load
from pgenvs.agents.best_known import stored_path
from scipy.linalg import block_diag

import pgenvs
from pgenvs.oracles.reference import ReferenceController, local_law

STEPS, EPISODES, SEED = 40_000_000, 8192, 12345
CASES = {
    "swing-up": ("CartPole", {"task": "swing-up"}),
    "push": ("Push", {}),
    "balance": ("CartPole", {}),
    "quadrotor": ("Quadrotor", {}),
}


def cost(env, policy):
    return pgenvs.rollout(env, policy, EPISODES, seed=SEED).cost.mean()


def from_positions(env, sensed):
    """Return Push's agent for the sensors as one that picks the positions out of the state.

    Trained on the state from scratch, it settles on a finger that never pushes.
    """
    agent = Pathwise(env, seed=SEED, policy=Policy(hidden=sensed.policy.hidden, averages=4))
    positions = np.eye(10)[[0, 1, 4, 5]]
    picks = block_diag(positions, *[positions, np.eye(2)] * 4, 1)
    first, *rest = sensed.policy.network.layers(sensed.policy.weights)
    agent.policy.weights = np.concatenate([each.ravel() for each in (first @ picks, *rest)])
    agent.updates = sensed.updates
    return agent


for case in sys.argv[1:] or CASES:
    name, options = CASES[case]
    for observe in ("sensors", "state"):
        env = gym.make(f"pgenvs/{name}-v0", observe=observe, **options)
        plant = env.unwrapped.plant
        if name == "Push" and observe == "state":
            agent = from_positions(env, load(stored_path(type(plant)())))
        else:
            policy = Policy(hidden=(32, 16), averages=4 * (observe == "sensors"))
            agent = Pathwise(env, seed=SEED, policy=policy, episodes=256).learn(STEPS if plant.smooth else STEPS // 2)
        law = ReferenceController(plant, local_law(plant, env.unwrapped.task.truth.oracle))
        trained, modelled = cost(env, agent), cost(env, law)
        print(f"{case}, {observe}: the trained agent costs {trained:.4g}, and the law {modelled:.4g}", flush=True)
        if trained < modelled:
            agent.save(stored_path(plant))
        else:
            stored_path(plant).unlink(missing_ok=True)
