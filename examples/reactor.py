"""Hold a stirred-tank reactor at its unstable steady state, in its own units."""

import sys

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
from pgenvs.agents import ARS

import pgenvs


def reactor(x, u, feed_temperature=350.0):
    """An exothermic reaction A → B in a cooled tank. Time is in minutes."""
    concentration, temperature = x  # mol/L and K
    coolant = u[0]  # K
    rate = 7.2e10 * np.exp(-8750 / temperature) * concentration
    heating = 209.2 * rate + 2.092 * (coolant - temperature)
    return 1 - concentration - rate, feed_temperature - temperature + heating


def cost(x, u):
    return ((x[0] - 0.5) / 0.1) ** 2 + ((x[1] - 350) / 5) ** 2 + ((u[0] - 300) / 50) ** 2


env = gym.make(
    "pgenvs/Nonlinear-v0",
    f=reactor,
    cost=cost,
    dt=0.05,
    action_low=250,
    action_high=350,
    x0_mean=[0.5, 350],
    Sigma0=[0.05**2, 3**2],
    goal=[0.45, 355],  # A rough guess.
    goal_action=300,
)
state, action = env.unwrapped.plant.equilibrium
print(f"steady state {state}, held by {action}; open-loop poles {np.linalg.eigvals(env.unwrapped.linearisation.A)}")

agent = ARS(env, seed=0).learn(50_000 if "--quick" in sys.argv else 3_000_000)
policies = {
    "coolant held at 300 K": lambda y: np.full((len(y), 1), 300.0),
    "the optimum, by dynamic programming": pgenvs.reference_controller(env),
    "ARS": agent,
}
figure, panels = plt.subplots(2, 3, sharex=True, sharey="row", figsize=(11, 5), layout="constrained")
for (name, policy), (top, bottom) in zip(policies.items(), panels.T, strict=True):
    out = pgenvs.rollout(env, policy, 256, seed=1, record=True)
    print(f"{name}: mean cost {out.cost.mean():.3g}")
    minutes = 0.05 * np.arange(out.costs.shape[1])
    top.plot(minutes, out.observations[:12, :, 1].T, linewidth=0.8)
    bottom.plot(minutes, out.applied[:12, :, 0].T, linewidth=0.8)
    top.set_title(name)
    bottom.set_xlabel("minutes")
panels[0, 0].set(ylabel="reactor (K)", ylim=(315, 400))
panels[1, 0].set(ylabel="coolant (K)")
figure.savefig("reactor.png")
