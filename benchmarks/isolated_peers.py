"""gymnax and EnvPool, which need a virtual environment of their own. `speed.py` runs this and reads its JSON."""

import json

import envpool
import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from timing import best_seconds, stepping

LANES, STEPS, HIDDEN = 4096, 200, 16
env, params = gymnax.make("Pendulum-v1")
keys = jax.random.split(jax.random.key(0), LANES)


def whole_episodes(policy, weights):
    def one(key, weights):
        def step(carry, _):
            obs, state, total = carry
            obs, state, reward, *_ = env.step_env(key, state, policy(weights, obs), params)  # No autoreset to pay for.
            return (obs, state, total + reward.squeeze()), None

        return jax.lax.scan(step, (*env.reset(key, params), 0.0), None, STEPS)[0][2]

    run = jax.jit(jax.vmap(one))
    return lambda: run(keys, weights).block_until_ready()


def vector_steps():
    step, actions = jax.jit(jax.vmap(env.step, (0, 0, 0, None))), jnp.zeros((LANES, 1))

    def run(start=jax.vmap(env.reset, (0, None))(keys, params)[1]):  # noqa: B008
        state = start
        for _ in range(STEPS):
            obs, state, *_ = step(keys, state, actions, params)
            obs.block_until_ready()

    return run


def normal(*shape):
    return 0.1 * jax.random.normal(keys[0], (LANES, *shape))


cases = {
    "gymnax step": vector_steps(),
    "envpool step": stepping(
        envpool.make_gymnasium("Pendulum-v1", num_envs=LANES), np.zeros((LANES, 1), np.float32), STEPS
    ),
    "gymnax linear": whole_episodes(lambda K, y: K @ y, normal(1, 3)),
    "gymnax mlp": whole_episodes(
        lambda w, y: w[2] @ jnp.tanh(w[0] @ y + w[1]) + w[3],
        (normal(HIDDEN, 3), normal(HIDDEN), normal(1, HIDDEN), normal(1)),
    ),
}
print(json.dumps({name: best_seconds(run, rounds=3)[0] / (LANES * STEPS) for name, run in cases.items()}))
