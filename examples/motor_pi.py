"""A motor, from its transfer function to a learnt PI controller, its step response and its margins."""

import gymnasium as gym
from pgenvs.agents import ARS, plot_responses

import pgenvs

# From volts to speed, sampled at 20 Hz. The controller sees the speed's error and its integral.
motor = {"num": [2], "den": [1, 12, 20.02], "dt": 0.05, "R": 1e-3, "Sigma0": 0}
env = gym.make("pgenvs/LQG-v0", **motor, pid="PI", reference=1.0)

agent = ARS(env, seed=0).learn(200_000)
kp, ki = agent.K[0]
print(f"Kp = {kp:.2f}, Ki = {ki:.2f}, {pgenvs.optimality_gap(env, agent).gap:.2%} above the best known PI controller")
print(pgenvs.margins(env, agent))
print(pgenvs.to_statespace(env, agent, physical=True))  # From the speed and the set-point to volts.

plot_responses(env, {"learnt": agent, "by hand: Kp = 5, Ki = 10": [5, 10]}, steps=60).savefig("motor_pi.png", dpi=130)
