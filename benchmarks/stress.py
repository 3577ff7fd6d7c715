"""A million steps of random, huge and zero actions on every id, single and vector, with warnings as errors."""

import resource
import warnings

import gymnasium as gym
import numpy as np

import pgenvs  # noqa: F401 (registers the ids)

STEPS = 1_000_000
OWN = {
    "f": lambda x, u, w: x + 0.1 * x**3 + u + w,
    "cost": lambda x, u: x[0] ** 2 + u[0] ** 2,
    "x0_mean": [0],
    "W": 0.01,
}


def stress(env, lanes):
    rng, peaks = np.random.default_rng(0), []
    env.reset(seed=0)
    for _ in range(10):
        for _ in range(STEPS // lanes // 1000):
            size = rng.choice([0, 1, 1e3, 1e30, 1e308])
            for action in size * rng.uniform(-1, 1, (100, *env.action_space.shape)):
                observation, reward, _, truncated, info = env.step(action)
                if not all(
                    np.isfinite(np.float32(np.abs(each).max())) for each in (observation, reward, info["state"])
                ):
                    raise SystemExit(f"{env} gave a value that float32 cannot hold.")
                if truncated is True:
                    env.reset()
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return f"peak memory grew by {peaks[-1] - peaks[1]} kB"


warnings.simplefilter("error")
for name in [name for name in gym.registry if name.startswith("pgenvs/")]:
    options = OWN if "Nonlinear" in name else {}
    print(
        f"{name}: single, {stress(gym.make(name, **options), 1)}; vector, {stress(gym.make_vec(name, 50, **options), 50)}",
        flush=True,
    )
