"""The `VecEnv` wrappers that give an SB3 algorithm what our own agents get from `Agent.collect`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.preprocessing import is_image_space, is_image_space_channels_first
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecNormalize, VecTransposeImage

from pgenvs.checks import Array
from pgenvs.rollouts.batch import Rollouts

if TYPE_CHECKING:
    from .baselines import Baseline

# Whitened observations and scaled rewards are clipped here, as SB3's own normaliser would at 10.
CLIP = 100.0
# The parts learn from at least so many steps at a time.
LEAST_STEPS = 800


class TrainingEpisodes(VecEnvWrapper):
    """Shows the policy's window, keeps to the agent's horizon and burn-in, counts steps, and records episodes."""

    def __init__(self, venv: VecEnv, agent: "Baseline", action_space: Box) -> None:
        self.agent = agent
        self._window = None if agent.facts.is_image else agent.policy.window
        seen = None if self._window is None else Box(-np.inf, np.inf, (self._window.size,), np.float64)
        super().__init__(venv, seen, action_space)
        lanes, horizon = self.num_envs, agent.horizon
        self._windows = np.zeros((lanes, self._window.size if self._window else 0))
        self._path = np.zeros((lanes, horizon + 1, self._window.observations if self._window else 0))
        self._actions = np.zeros((lanes, horizon, agent.facts.actions))
        self._costs = np.zeros((lanes, horizon))
        self._ages = np.zeros(lanes, int)
        self._lanes = np.arange(lanes)
        self._steps = agent.episode_steps
        self._finished: list[tuple[Array, ...]] = []

    def reset(self) -> Any:
        self.refresh()
        return self._begin(self.venv.reset(), np.ones(self.num_envs, bool))

    def step_async(self, actions: Array) -> None:
        self._chosen = actions

    def step_wait(self) -> Any:
        observations, rewards, done, infos = self._step(self._chosen)
        ended, overdue = done.copy(), (self._ages >= self._steps) > done
        if overdue.any() or self.agent.runs_away(rewards):
            for lane in np.flatnonzero(~done):
                infos[lane] |= {"terminal_observation": observations[lane], "TimeLimit.truncated": True}
            observations, done = self.venv.reset(), np.ones_like(done)
        if not done.any():
            return self._windows.copy() if self._window else observations, rewards, done, infos
        for lane in np.flatnonzero(done) if self._window else ():
            infos[lane]["terminal_observation"] = self._windows[lane].copy()
        ended &= np.array([not info.get("TimeLimit.truncated", False) for info in infos])
        self._finished.append(tuple(each[done] for each in (self._path, self._actions, self._costs, self._ages, ended)))
        return self._begin(observations, done), rewards, done, infos

    def _step(self, chosen: Array) -> tuple[Any, Array, Array, list[dict[str, Any]]]:
        """Step every lane, and record that."""
        agent, lanes = self.agent, self._lanes
        actions = agent.to_env(chosen.reshape(len(lanes), -1))
        applied = actions.astype(agent.facts.action_space.dtype) if agent.facts.clips else actions
        observations, rewards, done, infos = self.venv.step(applied.reshape(chosen.shape))
        self._actions[lanes, self._ages] = actions
        self._costs[lanes, self._ages] = -rewards
        self._ages += 1
        agent.num_timesteps += self.num_envs
        if self._window:
            last = np.array(observations, float).reshape(len(lanes), -1)
            for lane in done.nonzero()[0]:
                last[lane] = np.ravel(infos[lane]["terminal_observation"])
            self._path[lanes, self._ages] = last
            self._window.remember(self._windows, actions)
            self._window.see(self._windows, last)
        return observations, rewards, done, list(infos)

    def _begin(self, observations: Any, fresh: Array) -> Any:
        """Start episodes in the fresh lanes. The algorithm does not see the burn-in, though it pays for it."""
        for record in (self._path, self._actions, self._costs, self._ages, self._windows):
            record[fresh] = 0
        if self._window is None:
            return observations
        first = np.reshape(observations, (self.num_envs, -1))[fresh]
        windows = self._windows[fresh]
        self._window.see(windows, first, first=True)
        self._windows[fresh] = windows
        self._path[fresh, 0] = first
        for _ in range(int(self.agent.burn_in * self.agent.episode_steps) if fresh.all() else 0):
            self._step(self.agent.choose_actions(self._windows, deterministic=False))
        return self._windows.copy()

    def refresh(self) -> None:
        """Take over the agent's present length of episodes."""
        self._steps = self.agent.episode_steps

    def take_batch(self) -> Rollouts | None:
        """Return the episodes that have ended since the last batch, if they are enough."""
        if sum(episodes[3].sum() for episodes in self._finished) < LEAST_STEPS:
            return None
        path, actions, costs, lengths, terminated = (np.concatenate(each) for each in zip(*self._finished, strict=True))
        self._finished.clear()
        steps, none = int(lengths.sum()), np.zeros(len(lengths), bool)
        batch = Rollouts(costs.sum(axis=1), none, terminated, lengths, steps, path, actions, costs)
        return batch.first(lengths.max(), self.agent.discount)


def channels_first(envs: VecEnv) -> VecEnv:
    """Turn images as SB3 would. It does so outside the `Normaliser`, whose raw images a replay buffer then refuses."""
    space: Any = envs.observation_space
    return VecTransposeImage(envs) if is_image_space(space) and not is_image_space_channels_first(space) else envs


def _clipped(values: Array) -> Array:
    clipped: Array = np.minimum(np.maximum(values, -CLIP), CLIP, dtype=np.float32)  # A third of the time of np.clip.
    return clipped


class Normaliser(VecNormalize):
    """A `VecNormalize` whose statistics are the agent's search coordinates and reward scale.

    SB3 knows this class: a replay buffer keeps raw values, and normalises them when it is sampled.
    """

    def __init__(self, venv: VecEnv, agent: "Baseline") -> None:
        super().__init__(venv, training=False, norm_obs=False)
        self.agent = agent

    def normalize_obs(self, obs: Any) -> Any:
        if self.agent.facts.is_image:
            return obs
        white = self.agent.coordinates.whiten(obs)
        return white.astype(np.float32) if self.agent.is_linear else _clipped(white)

    def unnormalize_obs(self, obs: Any) -> Any:
        if self.agent.facts.is_image:
            return obs
        return np.linalg.solve(self.agent.coordinates.matrix, obs.T).T + self.agent.coordinates.mean

    def normalize_reward(self, reward: Array) -> Array:
        rewards = self.agent.rewards
        return _clipped((reward - rewards.centre) / rewards.scale)

    def unnormalize_reward(self, reward: Array) -> Array:
        return reward * self.agent.rewards.scale + self.agent.rewards.centre
