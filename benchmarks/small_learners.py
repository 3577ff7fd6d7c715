"""A small PPO and a small TD3 in NumPy, in which a bug can be planted by name. Each table gives the right finding."""

import gymnasium as gym
import numpy as np

from pgenvs.engine.network import Network

PPO_BUGS = {
    "truncation taken as termination": "truncation",
    "bootstraps from V(s)": "truncation",
    "bootstraps from the next start": "truncation",
    "bootstraps through termination": "termination",
    "ignores every end": "termination",
    "GAE across a truncation": "episode-leak",
    "the end's flag is one step late": "episode-leak",
    "learns from the filler": "autoreset",
    "gamma is 0": "discount",
    "gamma is always 0.99": "discount",
    "rewards one step late": "reward-timing",
    "rewards one step early": "reward-timing",
    "clips to ±1": "action-bounds",
    "the loss has the wrong sign": "no-learning",
}
TD3_BUGS = {
    "truncation taken as termination": "truncation",
    "bootstraps from the next start": "truncation",
    "bootstraps through termination": "termination",
    "learns from the filler": "autoreset",
    "gamma is 0": "discount",
    "rewards one step late": "reward-timing",
    "the box is taken as symmetric": "action-bounds",
    "tanh twice": "action-bounds",
}


class Net:
    """A tanh network with Adam. `extra` more weights follow its own."""

    def __init__(self, rng, inputs, outputs, rate, extra=0, hidden=(32,)):
        self.shape, self.rate = Network(inputs, outputs, hidden, bias=True), rate
        self.weights = np.zeros(self.shape.size + extra)
        for W in self.shape.layers(self.weights)[:-1]:
            W[:] = rng.standard_normal(W.shape) * 0.6 / np.sqrt(W.shape[1])
        self.mean, self.square, self.count = 0, 0, 0

    def __call__(self, x, weights=None):
        self.values = self.shape.forward(self.weights if weights is None else weights, x)
        return self.values[-1]

    def input_slopes(self):
        first = self.shape.backward(self.weights, self.values, np.ones_like(self.values[-1]))[0]
        return first @ self.shape.layers(self.weights)[0][:, :-1]

    def descend(self, upstream, extra=()):
        """Step down the mean of upstream·(the last call's outputs)."""
        deltas = self.shape.backward(self.weights, self.values, upstream / len(upstream))
        gradient, self.count = np.concatenate([self.shape.gradient(self.values, deltas), extra]), self.count + 1
        self.mean, self.square = 0.9 * self.mean + 0.1 * gradient, 0.99 * self.square + 0.01 * gradient**2
        size = np.sqrt(self.square / (1 - 0.99**self.count)) + 1e-8
        self.weights -= self.rate * self.mean / (1 - 0.9**self.count) / size


class Stream:
    """Steps a vector env, and gives (x, reward, next x, terminated, truncated, whether the step is real)."""

    def __init__(self, env_id, lanes, seed, bug):
        self.bug, self.same_step = bug, bug not in ("learns from the filler", "next-step")
        self.envs = gym.make_vec(env_id, lanes, autoreset_mode="SameStep" if self.same_step else "NextStep")
        self.x, self.done, self.held = (
            self.envs.reset(seed=seed)[0].astype(float),
            np.zeros(lanes, bool),
            np.zeros(lanes),
        )
        self.low, self.high = self.envs.single_action_space.low, self.envs.single_action_space.high

    def step(self, actions):
        x, (y, reward, terminated, truncated, info) = self.x, self.envs.step(actions)
        self.x, following = y.astype(float), y.astype(float)
        if "final_obs" in info and self.bug not in ("bootstraps from the next start", "ignores every end"):
            following[info["_final_obs"]] = np.stack(info["final_obs"][info["_final_obs"]])
        real, self.done = ~self.done | (self.bug != "next-step"), terminated | truncated
        if self.bug == "rewards one step late":
            reward, self.held = self.held, reward
        if self.bug == "truncation taken as termination":
            terminated = terminated | truncated
        if self.bug in ("bootstraps through termination", "ignores every end"):
            terminated, truncated = terminated & False, self.done & (self.bug != "ignores every end")
        if self.bug == "bootstraps from V(s)":
            following[truncated] = x[truncated]
        return x, reward, following, terminated, truncated, real


def ppo(env_id, *, steps, gamma, seed, bug=None, rate=3e-3):
    """ "next-step" is no bug: it takes that mode of autoreset, and drops the filler."""
    rng, stream, lanes, length = np.random.default_rng(seed), Stream(env_id, 16, seed, bug), 16, 32
    gamma = {"gamma is 0": 0.0, "gamma is always 0.99": 0.99}.get(bug, gamma)
    n, m, reach = stream.x.shape[1], len(stream.low), 1 if bug == "clips to ±1" else np.inf
    actor, critic = Net(rng, n, m, rate, extra=m), Net(rng, n, 1, rate)
    for _ in range(max(steps // (lanes * length), 1)):
        rows, first_done = [], stream.done
        for _ in range(length):
            noise = rng.standard_normal((lanes, m))
            u = actor(stream.x) + np.exp(actor.weights[-m:]) * noise
            rows.append(
                (u, -np.sum(noise**2 / 2 + actor.weights[-m:], axis=1), *stream.step(np.clip(u, -reach, reach)))
            )
        u, log_p, x, reward, following, terminated, truncated, real = map(np.array, zip(*rows, strict=True))
        cut = terminated if bug == "GAE across a truncation" else terminated | truncated
        if bug == "the end's flag is one step late":
            cut = np.vstack([first_done, cut[:-1]])
        if bug == "rewards one step early":
            reward = np.roll(reward, -1, axis=0)
        value = critic(x)[..., 0]
        advantage = reward + gamma * ~terminated * critic(following)[..., 0] - value
        for t in reversed(range(length - 1)):
            advantage[t] += gamma * 0.95 * ~cut[t] * advantage[t + 1]
        u, log_p, x, target, advantage = (each[real] for each in (u, log_p, x, advantage + value, advantage))
        advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8) * (-1 if "wrong sign" in str(bug) else 1)
        for batch in np.array_split(np.concatenate([rng.permutation(len(x)) for _ in range(4)]), 16):
            log_std, A = actor.weights[-m:], advantage[batch]
            noise = (u[batch] - actor(x[batch])) / np.exp(log_std)
            ratio = np.exp(np.minimum(-np.sum(noise**2 / 2 + log_std, axis=1) - log_p[batch], 5))
            pull = -(A * ratio * (np.sign(A) * (ratio - 1) < 0.2))[:, None]
            actor.descend(pull * noise / np.exp(log_std), np.mean(pull * (noise**2 - 1), axis=0))
            critic.descend(critic(x[batch]) - target[batch, None])
    return lambda x: np.clip(actor(x.astype(float)), -reach, reach)


def td3(env_id, *, steps, gamma, seed, bug=None, rate=3e-3):
    rng, stream, lanes = np.random.default_rng(seed), Stream(env_id, 8, seed, bug), 8
    gamma, (n, m) = 0.0 if bug == "gamma is 0" else gamma, (stream.x.shape[1], len(stream.low))
    middle, half = (stream.high + stream.low) / 2, (stream.high - stream.low) / 2
    if bug == "the box is taken as symmetric":
        middle, half = 0, stream.high
    actor, critics = Net(rng, n, m, rate / 3), [Net(rng, n + m, 1, 3 * rate) for _ in range(2)]
    targets, memory = [each.weights.copy() for each in critics], np.zeros((steps + lanes, 2 * n + m + 2))

    def to_env(a):
        return middle + half * (np.tanh(a) if bug == "tanh twice" else a)

    for size in range(lanes, steps + 1, lanes):
        a = np.clip(np.tanh(actor(stream.x)) + (0.3 if size > 500 else 0.7) * rng.standard_normal((lanes, m)), -1, 1)
        x, reward, following, terminated, _, _ = stream.step(to_env(a))
        memory[size - lanes : size] = np.column_stack([x, a, following, reward, terminated])
        x, a, following, reward, terminated = np.hsplit(memory[rng.integers(size, size=96)], np.cumsum([n, m, n, 1]))
        later = np.hstack([following, np.clip(np.tanh(actor(following)) + 0.1 * rng.standard_normal(a.shape), -1, 1)])
        target = reward + gamma * (1 - terminated) * np.minimum(
            *(q(later, w) for q, w in zip(critics, targets, strict=True))
        )
        for critic, weights in zip(critics, targets, strict=True):
            critic.descend(critic(np.hstack([x, a])) - target)
            weights += 0.05 * (critic.weights - weights)
        if size > 500 and size % (2 * lanes) == 0:
            a = np.tanh(actor(x))
            critics[0](np.hstack([x, a]))
            actor.descend(-critics[0].input_slopes()[:, n:] * (1 - a * a))
    return lambda x: to_env(np.tanh(actor(x.astype(float))))
