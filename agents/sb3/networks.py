"""SB3 policies for linear plants, with a linear actor and a quadratic critic; and where any policy's layers are."""

from collections.abc import Iterator
from typing import Any

import torch
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.sac.policies import SACPolicy
from torch import nn

# SAC's actions lie in (−1, 1). Here they stand for tanh(u / REACH), with u in units of the action scale.
REACH = 8.0
# The largest action that float32 can tell from 1.
EDGE = 1 - 1e-6
# A quadratic critic that drops further than this over white inputs is left over from a much worse policy.
STEEPEST = 3.0
# Adam forgets the size of its gradients quickly, since they change by orders of magnitude as a loop settles.
LINEAR: dict[str, Any] = {"net_arch": [], "optimizer_kwargs": {"betas": (0.8, 0.97)}}


class Gain(nn.Linear):
    """pace·W·z, from W = 0 and with no offset. Adam moves it `pace` times as fast as the critic."""

    def __init__(self, inputs: int, outputs: int, pace: float) -> None:
        super().__init__(inputs, outputs, bias=False)
        self.pace = pace
        self.mask: Any = 1.0
        nn.init.zeros_(self.weight)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return self.pace * nn.functional.linear(input, self.weight * self.mask)


class Dome(nn.Module):
    """top − mean((W·x)²): any concave quadratic, which is what a linear plant's value is.

    Args:
        inputs: The length of x.
        squashed: So many of its last entries are SAC's actions, which it turns back into u.
    """

    def __init__(self, inputs: int, squashed: int = 0) -> None:
        super().__init__()
        self.root = nn.Linear(inputs, 2 * inputs + 8, bias=False)
        self.top = nn.Parameter(torch.zeros(1))
        self._observations = inputs - squashed

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.shape[1] > self._observations:
            z, squashed = x[:, : self._observations], x[:, self._observations :]
            x = torch.cat([z, REACH * squashed.clamp(-EDGE, EDGE).atanh()], dim=1)
        value: torch.Tensor = self.top - self.root(x).square().mean(dim=1, keepdim=True)
        return value


class Spread(nn.Module):
    """A fixed log σ."""

    def __init__(self, actions: int, start: float) -> None:
        super().__init__()
        self.log_std = torch.full((actions,), start)

    def forward(self, z: torch.Tensor) -> torch.Tensor:
        return self.log_std.expand(len(z), -1)


class LinearActorCritic(ActorCriticPolicy):
    """For PPO, A2C and TRPO. σ is fixed: a learnt one soon vanishes, and the best gain does not depend on it."""

    def __init__(self, *arguments: Any, pace: float, **options: Any) -> None:
        self._pace = pace
        super().__init__(*arguments, **LINEAR | options)

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        self.action_net = Gain(self.features_dim, len(self.log_std), self._pace)
        log_std = self.log_std.detach()
        del self.log_std
        self.register_buffer("log_std", log_std)
        self.value_net: Any = Dome(self.features_dim)
        self.optimizer = self.optimizer_class(self.parameters(), lr_schedule(1), **self.optimizer_kwargs)


class LinearSAC(SACPolicy):
    """For SAC. Its actor is linear up to the tanh, which the env wrapper undoes."""

    def __init__(self, *arguments: Any, pace: float, log_std_init: float, **options: Any) -> None:
        self._pace = pace
        self._log_std = log_std_init - torch.tensor(REACH).log().item()
        super().__init__(*arguments, **LINEAR | options)

    def make_actor(self, features_extractor: Any = None) -> Any:
        actor: Any = super().make_actor(features_extractor)
        actor.mu = Gain(actor.features_dim, actor.mu.out_features, self._pace / REACH)
        actor.log_std = Spread(actor.mu.out_features, self._log_std)
        return actor

    def make_critic(self, features_extractor: Any = None) -> Any:
        critic: Any = super().make_critic(features_extractor)
        for index, network in enumerate(critic.q_networks):
            critic.q_networks[index] = Dome(network[0].in_features, gain(self.actor).out_features)
            critic.add_module(f"qf{index}", critic.q_networks[index])
        return critic


def _linear(*modules: nn.Module) -> list[nn.Linear]:
    return [layer for module in modules for layer in module.modules() if isinstance(layer, nn.Linear)]


def critics(policy: Any) -> list[nn.Module]:
    """Return the modules that put out values."""
    if isinstance(policy, SACPolicy):
        return [*policy.critic.q_networks, *policy.critic_target.q_networks]
    return [policy.value_net]


def first_layers(policy: Any) -> Iterator[nn.Linear]:
    """Yield the layers whose first inputs are the observations."""
    if isinstance(policy, SACPolicy):
        actor = policy.actor
        heads = [head for head in (actor.mu, actor.log_std) if isinstance(head, nn.Module)]
        yield from _linear(actor.latent_pi)[:1] or _linear(*heads)
        yield from (_linear(critic)[0] for critic in critics(policy))
    else:
        yield _linear(policy.mlp_extractor.policy_net, policy.action_net)[0]
        yield _linear(policy.mlp_extractor.value_net, policy.value_net)[0]


@torch.no_grad()
def change_inputs(policy: Any, matrix: Any, shift: Any) -> None:
    """Keep every network's function when its old inputs are matrix·(the new ones) + shift."""
    for layer in first_layers(policy):
        weight = layer.weight[:, : len(matrix)].double()
        if layer.bias is not None:
            layer.bias.data += weight @ torch.tensor(shift)
        layer.weight[:, : len(matrix)] = weight @ torch.tensor(matrix)


@torch.no_grad()
def scale_values(policy: Any, factor: float) -> None:
    """Multiply the critics' outputs, as far as that leaves them within Adam's reach of the truth."""
    for critic in critics(policy):
        last = _linear(critic)[-1]
        by = factor
        if isinstance(critic, Dome):  # Its top is always about 1, whatever the scale.
            by = min(factor, STEEPEST / last.weight.square().sum(dim=1).mean().item()) ** 0.5
        for parameter in last.parameters():
            parameter.mul_(by)


@torch.no_grad()
def scale_actions(model: Any, factors: Any) -> None:
    """Express a linear actor, its critics and its stored actions in units that are `factors` times smaller."""
    factors = torch.tensor(factors, dtype=torch.float32)
    gain(model.policy).weight.mul_(factors[:, None])
    if isinstance(model.policy, SACPolicy):
        for critic in critics(model.policy):
            _linear(critic)[0].weight[:, -len(factors) :] /= factors
        stored = torch.from_numpy(model.replay_buffer.actions)
        stored.copy_((factors * stored.clamp(-EDGE, EDGE).atanh()).tanh())


def gain(policy: nn.Module) -> Gain:
    """Return the linear actor."""
    return next(module for module in policy.modules() if isinstance(module, Gain))
