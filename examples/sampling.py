"""Maximise a plain function from its values alone, by random search and by the likelihood ratio."""

import matplotlib.pyplot as plt
import numpy as np
from pgenvs.agents import maximise
from pgenvs.agents.zeroth_order import two_point

START, BEST = np.array([-1.0, -1.0]), np.array([1.0, 0.5])


def h(x):
    return 3 - (x[..., 0] - BEST[0]) ** 2 - 3 * (x[..., 1] - BEST[1]) ** 2


def random_search(updates, rng):
    path = [START]
    for _ in range(updates):
        path.append(path[-1] + 0.02 * two_point(lambda thetas, noise: h(thetas), path[-1], 0.1, 4, rng))
    return np.array(path)


paths = {
    "sampling, as in the lecture": maximise(h, START, step_size=0.02, samples=8, baseline=False, seed=0),
    "sampling, with a baseline": maximise(h, START, step_size=0.02, samples=8, seed=0),
    "random search": random_search(200, np.random.default_rng(0)),
}
grid = np.stack(np.meshgrid(np.linspace(-2, 3, 100), np.linspace(-2, 2, 100)), axis=-1)
plt.contour(grid[..., 0], grid[..., 1], h(grid), 12, colors="0.85")
for name, path in paths.items():
    print(f"{name}: ends {np.linalg.norm(path[-1] - BEST):.2g} from the maximum")
    plt.plot(*path.T, linewidth=0.6 if "lecture" in name else 2, label=name)
plt.plot(*BEST, "k*", markersize=12, label="maximum")
plt.gca().set(xlabel="θ₁", ylabel="θ₂", title="200 updates of 8 evaluations each")
plt.legend(loc="lower right")
plt.savefig("sampling.png")
