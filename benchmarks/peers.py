"""The same work as pgenvs does, done by others, each in its best fair setting."""

import warnings

import control
import gymnasium as gym
import jax
import numpy as np
import scipy.linalg

jax.config.update("jax_enable_x64", True)


def controlgym_env():
    """A helicopter with 4 states and 2 inputs, the size of LQR-v0."""
    with warnings.catch_warnings():  # Importing it turns every warning into an error.
        from controlgym.envs import make
    return make("he1", n_steps=101)


def gym_lqr_env():
    import gym_lqr  # noqa: F401

    name = next(name for name, spec in gym.registry.items() if "gym_lqr" in str(spec.entry_point))
    return gym.make(name, env_id="HE1", force_deterministic=True, disable_env_checker=True, max_episode_steps=100)


def pygame_pendulum():
    env = gym.make("Pendulum-v1", render_mode="rgb_array")
    env.unwrapped.screen_dim = 64
    env.reset(seed=0)
    return gym.wrappers.AddRenderObservation(env)


def numpy_rollouts(plant, gains, steps):
    """A gain per episode. Like pgenvs, it makes use of a diagonal Q, R and W."""
    rng, (A, B), std = (np.random.default_rng(0), (plant.A.T.copy(), plant.B.T.copy()), np.sqrt(np.diag(plant.W)))
    q, r = np.diag(plant.Q).copy(), np.diag(plant.R).copy()

    def run():
        x, cost = rng.standard_normal((len(gains), plant.states)), 0
        for _ in range(steps):
            u = -np.einsum("eij,ej->ei", gains, x)
            cost = cost + (x * x) @ q + (u * u) @ r
            x = x @ A + u @ B
            if std.any():
                x += std * rng.standard_normal(x.shape)
        return cost

    return run


def numpy_set_rollouts(plants, K, episodes, steps):
    """One gain, and a plant drawn per episode."""
    rng, first = np.random.default_rng(0), plants[0]
    AB, q, r = np.array([np.hstack([p.A, p.B]) for p in plants]), np.diag(first.Q).copy(), np.diag(first.R).copy()

    def run():
        own, x, cost = AB[rng.integers(len(AB), size=episodes)], rng.standard_normal((episodes, first.states)), 0
        for _ in range(steps):
            u = -x @ K.T
            cost = cost + (x * x) @ q + (u * u) @ r
            x = np.einsum("eij,ej->ei", own, np.hstack([x, u]))
        return cost

    return run


def jax_rollouts(plant, gains, steps):
    std, q, r = np.sqrt(np.diag(plant.W)), np.diag(plant.Q), np.diag(plant.R)

    @jax.jit
    def run(key, gains):
        def step(carry, key):
            x, cost = carry
            u = -(gains * x[:, None]).sum(axis=-1)
            noise = std * jax.random.normal(key, x.shape) if std.any() else 0
            return (x @ plant.A.T + u @ plant.B.T + noise, cost + (x * x) @ q + (u * u) @ r), None

        start = jax.random.normal(key, (len(gains), plant.states)), np.zeros(len(gains))
        return jax.lax.scan(step, start, jax.random.split(key, steps))[0][1]

    on_device = jax.numpy.asarray(gains)
    return lambda: run(jax.random.key(0), on_device).block_until_ready()


def _gradient(p, K, P, Sigma):
    BP = p.B.T @ P
    return np.sum(P * p.Sigma0), 2 * ((p.R + BP @ p.B) @ K - BP @ p.A) @ Sigma


def scipy_gradient(p, K):
    L = p.A - p.B @ K
    if np.abs(np.linalg.eigvals(L)).max() < 1:
        P = scipy.linalg.solve_discrete_lyapunov(L.T, p.Q + K.T @ p.R @ K)
        return _gradient(p, K, P, scipy.linalg.solve_discrete_lyapunov(L, p.Sigma0))


def control_gradient(p, K):
    L = p.A - p.B @ K
    if np.abs(np.linalg.eigvals(L)).max() < 1:
        stage = p.Q + K.T @ p.R @ K
        return _gradient(
            p,
            K,
            control.dlyap(L.T, (stage + stage.T) / 2, method="slycot"),
            control.dlyap(L, p.Sigma0, method="slycot"),
        )


def pendulum(xp, angle, speed, torque):
    """Pendulum-v1's step, observation and cost, in the array library `xp`."""
    torque = xp.clip(torque, -2, 2)
    cost = ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
    speed = xp.clip(speed + 0.05 * (15 * xp.sin(angle) + 3 * torque), -8, 8)
    angle = angle + 0.05 * speed
    return angle, speed, xp.stack([xp.cos(angle), xp.sin(angle), speed], 1), cost


def jax_gradient(layers, lanes, steps):
    """The gradient of the pendulum's mean episode cost in a tanh network's layers, whose last column is the bias."""

    def cost(layers, angle, speed):
        def step(carry, _):
            angle, speed, h = carry
            for depth, W in enumerate(layers):
                h = (jax.numpy.tanh(h) if depth else h) @ W[:, :-1].T + W[:, -1]
            *carry, cost = pendulum(jax.numpy, angle, speed, h[:, 0])
            return tuple(carry), cost.mean()

        return jax.lax.scan(step, pendulum(jax.numpy, angle, speed, speed)[:3], length=steps)[1].sum()

    run, start = jax.jit(jax.value_and_grad(cost)), np.random.default_rng(0).uniform(-1, 1, (2, lanes))
    return lambda: jax.block_until_ready(run(layers, np.pi * start[0], start[1]))
