"""Your own plant: a continuous-time DC motor, saved as MATLAB would save it."""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np
import scipy.io
from pgenvs.agents import REINFORCE

import pgenvs

# State: angle, speed, current. Input: voltage.
motor = {"A": [[0, 1, 0], [0, -0.5, 20], [0, -2, -10]], "B": [[0], [0], [5]], "Q": np.diag([10, 0.1, 0]), "R": 0.1}
scipy.io.savemat("motor.mat", motor)

env = gym.make("pgenvs/LQR-v0", plant="motor.mat", dt=0.05)  # dt says that the file is continuous-time.
agent = REINFORCE(env, seed=0).learn(60_000)
print(f"gap {pgenvs.optimality_gap(env, agent).gap:.2%}")

for label, policy, dashes in [("optimal", env.unwrapped.oracle.optimum().K, "-"), ("REINFORCE", agent, "--")]:
    angle = pgenvs.rollout(env, policy, 1, x0=[1, 0, 0], horizon=30, record=True).observations[0, :, 0]
    plt.plot(0.05 * np.arange(30), angle, dashes, label=label)
plt.gca().set(xlabel="time (s)", ylabel="angle (rad)")
plt.legend()
plt.savefig("own_plant.png")
