"""`TorchEnv`: a vector env under torch's autograd. This is the only module outside `agents` that imports torch."""

import copy
from dataclasses import dataclass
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
    from torch.distributions import Distribution, MultivariateNormal, Normal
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


@dataclass(frozen=True, eq=False)
class ModuleEpisodes:
    """Episodes of a module from `with_parameters`. It returns actions, or a distribution that is built on a normal one.

    Attributes:
        std: Noise to add to its actions.
        shares: If given, a change of the parameters acts by this share at each step, and by the last for ever.
    """

    task: Task
    module: Any
    horizon: int
    gamma: float
    std: Array | None
    shares: Array | None

    def costs(self, theta: Array, keys: Array) -> tuple[Array, Array]:
        """Return the discounted cost of an episode per key at these parameters, and whether it diverged."""
        with torch.no_grad():
            costs, diverged = self._run(torch.tensor(theta), keys, entropy=False)
        return costs.numpy(), diverged

    def gradient(self, theta: Array, keys: Array, entropy: bool = False) -> Array:
        """Return the gradient of their sum."""
        with torch.enable_grad():
            parameters = torch.tensor(theta, requires_grad=True)
            total = self._run(parameters, keys, entropy)[0].sum()
            return torch.autograd.grad(total, parameters)[0].numpy() if total.requires_grad else np.zeros_like(theta)

    def entropy_gradient(self, theta: Array, keys: Array) -> Array:
        """Return that of the discounted entropies, at the observations as they came."""
        return self.gradient(theta, keys, entropy=True)

    def _run(self, theta: Tensor, keys: Array, entropy: bool) -> tuple[Tensor, Array]:
        envs, own = TorchEnv(PlantVectorEnv(self.task, len(keys), oracle="off")), dict(self.module.named_parameters())
        envs.envs.planned_keys = keys
        centre = torch.tensor(flat_parameters(self.module))
        observations, info = envs.reset(seed=0)
        total, going = torch.zeros(len(keys), dtype=torch.float64), torch.ones(len(keys), dtype=torch.float64)
        for t in range(self.horizon):
            if t == 0 or (self.shares is not None and t < len(self.shares)):
                now = theta if self.shares is None else centre + self.shares[t] * (theta - centre)
                pieces = now.split([each.numel() for each in own.values()])
                parameters = {name: piece.view_as(own[name]) for name, piece in zip(own, pieces, strict=True)}
            out = torch.func.functional_call(self.module, parameters, (observations,))
            noise = torch.from_numpy(normals(keys, t, EXPLORATION, self.task.inputs))
            actions = self._actions(out, noise)
            observations, rewards, terminated, _, info = envs.step(actions.detach() if entropy else actions)
            total = total + self.gamma**t * going * (_entropy(out, actions) if entropy else -rewards)
            going = going * ~terminated
        return total, info["diverged"]

    def _actions(self, out: Any, noise: Tensor) -> Tensor:
        if isinstance(out, Distribution):
            if self.std is not None:
                raise ValueError("This module returns a distribution, which is its noise. Leave out action_std.")
            found: Tensor = _drawn(out, noise)
            return found
        if not isinstance(out, Tensor) or out.numel() != noise.numel():
            raise ValueError(f"The module must return actions {tuple(noise.shape)} or a distribution; got {out!r:.60}.")
        return out.reshape(noise.shape) + (0 if self.std is None else torch.from_numpy(self.std) * noise)


def _drawn(distribution: Any, noise: Tensor) -> Any:
    """Return the sample of a distribution that these standard normals stand for."""
    if isinstance(distribution, Normal):
        return distribution.loc + distribution.scale * noise.reshape(distribution.loc.shape)
    if isinstance(distribution, MultivariateNormal):
        return distribution.loc + (distribution.scale_tril @ noise[..., None])[..., 0]
    if not hasattr(distribution, "base_dist"):
        raise ValueError(f"The module's distribution must be a normal one, or be built on one; got {distribution}.")
    sample = _drawn(distribution.base_dist, noise)
    for transform in getattr(distribution, "transforms", ()):
        sample = transform(sample)
    return sample


def _entropy(distribution: Any, actions: Tensor) -> Any:
    """Return each lane's entropy, or where it has no formula its estimate from the action."""
    if not isinstance(distribution, Distribution):
        raise ValueError("entropy= needs a module that returns a distribution.")
    try:
        each = distribution.entropy()
    except NotImplementedError:
        each = -distribution.log_prob(actions)
    return each.reshape(len(actions), -1).sum(dim=1)
