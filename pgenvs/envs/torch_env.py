"""`TorchEnv`: a vector env under torch's autograd. This is the only module outside `agents` that imports torch."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode

from ..checks import Array
from ..engine.backward import pull_back
from ..engine.simulator import Transition
from ..engine.task import Task
from ..kernels.noise import EXPLORATION, normals
from .vector import PlantVectorEnv

try:
    import torch
    from torch import Tensor
except ModuleNotFoundError as error:
    raise ImportError('TorchEnv needs torch. In the pgenvs checkout, run: pip install ".[sb3]"') from error


class _Step(torch.autograd.Function):
    """Ties the results of a step that the engine has already taken to the state and the action that it took."""

    @staticmethod
    def forward(context: Any, state: Tensor, action: Tensor | None, task: Task, step: Transition) -> Any:
        context.task, context.step = task, step
        context.set_materialize_grads(False)
        return tuple(map(torch.from_numpy, (step.report.states, step.report.observations, step.report.rewards)))

    @staticmethod
    def backward(context: Any, *bars: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("TorchEnv gives first derivatives only, so create_graph=True cannot pass through it.")
        task, step = context.task, context.step
        lanes = len(step.report.rewards)
        shapes = (lanes, task.states), (lanes, task.outputs), (lanes,)
        given = [
            np.zeros(shape) if bar is None else np.ascontiguousarray(bar.numpy())
            for bar, shape in zip(bars, shapes, strict=True)
        ]
        x_bar, u_bar = pull_back(task, step.before, step.after, step.actions, *given)
        return torch.from_numpy(x_bar), torch.from_numpy(u_bar) if len(u_bar) else None, None, None


_step: Any = _Step.apply


class TorchEnv:
    """The episodes of `gym.make_vec`, as tensors that carry gradients back to the actions and the start.

    Observations, rewards, `state`, `info["state"]` and `info["final_obs"]` are differentiable, with the noise held
    fixed. Images are not. An action beyond its limit, and any action in a frozen lane, has the gradient 0, and no
    gradient crosses a reset. The rest of `info` stays in NumPy.

    Args:
        id: That of a pgenvs env, or a native vector env itself.
        num_envs: The number of lanes.
        options: As for `gym.make_vec`.

    Attributes:
        envs: The vector env that is stepped. Its spaces and other attributes are also this object's.
    """

    def __init__(self, id: Any, num_envs: int = 1, **options: Any) -> None:
        self.envs: Any = id if isinstance(id, PlantVectorEnv) else gym.make_vec(id, num_envs, **options)
        base = self.envs.unwrapped
        if not isinstance(base, PlantVectorEnv) or options.get("wrappers"):
            raise ValueError(f"TorchEnv steps pgenvs's own vector envs, without wrappers; got {self.envs}.")
        self._base, self._simulator = base, base.simulator
        self._simulator.keeps_transitions = True
        self._state: Tensor | None = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "envs":
            raise AttributeError(name)
        return getattr(self.envs, name)

    @property
    def state(self) -> Tensor:
        """Each lane's true state (lanes, states). Setting it moves the lanes, and leaves their step and noise alone."""
        if self._state is None:
            raise gym.error.ResetNeeded("Call envs.reset() first.")
        return self._state

    @state.setter
    def state(self, value: Any) -> None:
        self.set_state(value)

    def set_state(self, value: Any) -> Tensor:
        """Set `state`, and return the plant's own observations of it."""
        x = torch.as_tensor(value, dtype=torch.float64)
        self._simulator.place(self._base.task.starts(x.detach().numpy(), len(self.state)))
        self._state, observations, _ = _step(x.expand(self.state.shape), None, self._base.task, self._simulator.last)
        seen: Tensor = observations
        return seen

    def detach(self) -> None:
        """Cut the graph here: later gradients stop at the present state. Detach the last observations too."""
        self._state = self.state.detach()

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Tensor, dict[str, Any]]:
        """Start episodes. An `x0` that is a tensor gets a gradient."""
        given = dict(options or {})
        plain = {key: value.detach().numpy() if isinstance(value, Tensor) else value for key, value in given.items()}
        observations, info = self.envs.reset(seed=seed, options=plain or None)
        x = torch.from_numpy(info["state"])
        if isinstance(given.get("x0"), Tensor):
            x = given["x0"].to(torch.float64).expand(x.shape)
        if plain.get("reset_mask") is not None and self._state is not None:
            x = torch.where(torch.tensor(plain["reset_mask"])[:, None], x, self._state)
        self._state, own, _ = _step(x, None, self._base.task, self._simulator.last)
        info["state"] = self._state
        return own if self.envs is self._base else torch.from_numpy(observations), info

    def step(self, actions: Any) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        """Apply actions (num_envs, inputs)."""
        simulator, base, state = self._simulator, self._base, self.state
        u = actions if isinstance(actions, Tensor) else torch.as_tensor(np.asarray(actions))
        waiting = base.finished
        seen, rewards, terminated, truncated, info = self.envs.step(u.detach().numpy())
        if u.dtype != torch.float64 or u.ndim != 2:
            u = u.to(torch.float64).reshape(simulator.actions.shape)
        self._state, observations, reward = _step(state, u, base.task, simulator.last_step)
        if self.envs is not base:
            observations = torch.from_numpy(seen)
        if simulator.last is not simulator.last_step:  # Some lanes have started again.
            fresh = torch.from_numpy(terminated | truncated if waiting is None else waiting)
            if base.autoreset_mode is AutoresetMode.SAME_STEP:
                info["final_info"]["state"] = self._state
                final = observations.clone()
                if self.envs is not base:
                    final[fresh] = torch.from_numpy(np.stack(info["final_obs"][info["_final_obs"]]))
                info["final_obs"] = final
            else:
                reward = torch.where(fresh, torch.from_numpy(rewards), reward)
            self._state = torch.where(fresh[:, None], torch.from_numpy(info["state"]), self._state)
            if self.envs is base:
                observations = torch.where(fresh[:, None], torch.from_numpy(seen), observations)
        info["state"] = self._state
        return observations, reward, torch.from_numpy(terminated), torch.from_numpy(truncated), info


def flat_parameters(module: Any) -> Array:
    """Return a module's parameters, in order, as one vector."""
    return np.concatenate([np.zeros(0), *(each.detach().double().numpy().ravel() for each in module.parameters())])


def with_parameters(module: Any, vector: Array) -> Any:
    """Return a copy of a module in float64 and in evaluation mode, with other parameters."""
    other = copy.deepcopy(module).double().eval().requires_grad_(True)
    torch.nn.utils.vector_to_parameters(torch.tensor(vector), other.parameters())
    return other


def episode_gradient(
    task: Task, module: Any, keys: Array, horizon: int, gamma: float, std: Array
) -> tuple[Array, Array]:
    """Return the discounted cost of an episode per key, and the flat gradient of their sum in a module's parameters."""
    envs = TorchEnv(PlantVectorEnv(task, len(keys), oracle="off"))
    envs.envs.planned_keys = keys
    with torch.enable_grad():
        observations, costs = envs.reset(seed=0)[0], torch.zeros(len(keys), dtype=torch.float64)
        going = torch.ones_like(costs)
        for t in range(horizon):
            noise = torch.from_numpy(std * normals(keys, t, EXPLORATION, len(std)))
            observations, rewards, terminated, _, _ = envs.step(module(observations).reshape(noise.shape) + noise)
            costs, going = costs - gamma**t * going * rewards, going * ~terminated
        slopes = torch.autograd.grad(costs.sum(), list(module.parameters()), materialize_grads=True)
    return costs.detach().numpy(), np.concatenate([each.numpy().ravel() for each in slopes])
