"""LQG has no guaranteed margins (Doyle, 1978). Training on a spread of plants buys some."""

import gymnasium as gym
import numpy as np
from matplotlib import pyplot as plt
from pgenvs.agents import LBFGS

import pgenvs


def plant(gain):
    """Doyle's plant, with an actuator that is `gain` times as strong as it should be."""
    ones = np.ones((2, 2))
    return {"A": [[1, 1], [0, 1]], "B": [0, gain], "C": [1, 0], "Q": 60 * ones, "W": 60 * ones, "V": 1, "dt": 0.05}


nominal = gym.make("pgenvs/LQG-v0", plant=plant(1))
spread = gym.make("pgenvs/LQG-v0", plant=[plant(gain) for gain in (0.9, 1, 1.1)])
controllers = {
    "optimal for the nominal plant": nominal.unwrapped.oracle.optimum().K,
    "trained on gains from 0.9 to 1.1": LBFGS(spread, policy={"memory": 2}, seed=0).learn(100_000).controller,
}

gains = np.linspace(0.8, 1.25, 451)
every = pgenvs.Oracle([plant(gain) for gain in gains])
figure, axes = plt.subplots(layout="constrained")
for name, controller in controllers.items():
    margins = pgenvs.margins(nominal, controller)
    print(f"{name}: {pgenvs.optimality_gap(nominal, controller).gap:.0%} above the nominal optimum\n  {margins}")
    (line,) = axes.semilogy(gains, every.evaluate(controller).C_each, label=name)
    axes.axvspan(*margins.gain_range, color=line.get_color(), alpha=0.12, linewidth=0)
axes.set(xlabel="the actuator's true gain (shaded: the loop is stable)", ylabel="cost per step")
figure.legend(loc="outside upper center", ncols=2, frameon=False)
figure.savefig("doyle.png", dpi=130)
