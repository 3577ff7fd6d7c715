"""Test anyone's value or Q function against the truth."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import checks
from ..checks import Array
from ..oracles.oracle import Oracle
from ..rollouts.actors import as_array, is_module, module_input
from ..rollouts.describe import describe
from ..rollouts.rollout import rollout
from .statistics import Interval


@dataclass(frozen=True)
class CriticAudit:
    """How a critic differs from the exact function, on the states and actions that the policy visits.

    Attributes:
        verdict: "biased", "unbiased" (the error is under `tolerance`) or "inconclusive".
        error: The RMS of critic − truth, over the RMS of the truth.
        bias: The mean of critic − truth, on the same scale.
        correlation: Between critic and truth.
        error_interval, bias_interval: 99.9% intervals over episodes.
        slip: The usual mistake that the critic fits, or None.
        episodes_needed: About how many episodes would settle an inconclusive verdict.
    """

    verdict: str
    error: float
    error_interval: Interval
    bias: float
    bias_interval: Interval
    correlation: float
    slip: str | None
    episodes_needed: int
    tolerance: float

    def __str__(self) -> str:
        low, high = self.error_interval
        text = f"{self.verdict}: error {self.error:.1%} ({low:.1%} to {high:.1%}), correlation {self.correlation:.3f}."
        return f"{text} It fits {self.slip}." if self.slip else text


def audit_critic(
    critic: Callable[..., Any],
    env: Any,
    K: Any,
    *,
    action_std: Any = 0.0,
    horizon: int | None = None,
    criterion: str | None = None,
    gamma: float | None = None,
    predicts: str = "cost",
    scale: float | None = 1.0,
    episodes: int = 256,
    tolerance: float = 0.05,
    seed: int | None = 0,
) -> CriticAudit:
    """Compare a critic with the exact cost-to-go of u = −Kx + noise.

    Args:
        critic: `critic(x)` for V or `critic(x, u)` for Q, on batches of rows. It may be a torch module.
            With a horizon it is asked about step 0, unless it has a parameter `t`, which gets each row's step.
        env: A linear env that shows its state.
        K: The policy's gain.
        action_std: The policy's exploration noise.
        horizon: As for `Oracle.evaluate`.
        criterion: As for `Oracle.evaluate`. Under the average criterion any constant offset is allowed.
        gamma: The critic's discount; the env's by default.
        predicts: "cost" or "reward".
        scale: What its learner multiplies rewards by. None allows any factor above 0, and any constant offset.
        episodes: How many to draw states from.
        tolerance: The largest relative error that counts as none.
        seed: Of the episodes.
    """
    facts = describe(env)
    oracle = facts.require_oracle("audit_critic")
    if not facts.shows_state:
        raise ValueError("audit_critic needs an env whose observation is the state, such as pgenvs/LQR-v0.")
    sign = -1 if checks.choice("value of predicts", predicts, ("cost", "reward")) == "reward" else 1
    oracle = oracle if gamma is None else Oracle(oracle.plant.replace(gamma=gamma))
    values = oracle.values(K, action_std=action_std, horizon=horizon, criterion=criterion)
    if not np.isfinite(values.constant[0]):
        raise ValueError("K has infinite cost, so it has no value function. Give a stabilising K, or a horizon.")
    parameters = inspect.signature(getattr(critic, "forward", critic)).parameters
    takes_action = (
        sum(p.default is p.empty and name != "t" and p.kind < p.VAR_POSITIONAL for name, p in parameters.items()) > 1
    )
    episodes, steps = checks.count("episodes", episodes, 20), horizon or facts.time_limit or 100
    out = rollout(facts.base, K, episodes, seed=seed, action_std=action_std, horizon=steps, record=True)
    x, u = out.observations.reshape(episodes * steps, -1), out.actions.reshape(episodes * steps, -1)
    if takes_action and out.exploration is None:  # Q must be right off the policy's own action too.
        u = u + u.std(axis=0) * np.random.default_rng(seed).standard_normal(u.shape)
    t = np.tile(np.arange(steps), episodes) * ("t" in parameters)
    points = (x, u) if takes_action else (x,)
    truth = values.q_value(x, u, t) if takes_action else values.value(x, t)
    found = checks.real_array("What the critic returns", _ask(critic, points, {"t": t} if "t" in parameters else {}))
    if found.shape not in (truth.shape, (*truth.shape, 1)):
        raise ValueError(f"The critic must return one value per row, shape {truth.shape}; got {found.shape}.")
    relative = (criterion or oracle.plant.criterion) == "average" and horizon is None
    found, truth = found.reshape(episodes, steps), sign * truth.reshape(episodes, steps)
    factor = float(found.std() / truth.std()) or 1.0 if scale is None else checks.number("scale", scale, above=True)
    return compare_values(found, factor * truth, relative or scale is None, tolerance, predicts)


def _ask(critic: Any, points: tuple[Array, ...], keywords: dict[str, Array]) -> Any:
    if is_module(critic):
        keywords = {name: module_input(critic, value) for name, value in keywords.items()}
        points = tuple(module_input(critic, each) for each in points)
    found = critic(*points, **keywords)
    return as_array(found) if hasattr(found, "detach") else found


def compare_values(
    found: Array, truth: Array, free_offset: bool, tolerance: float = 0.05, predicts: str = "cost"
) -> CriticAudit:
    """Judge values (episodes, steps) against the true ones."""
    if free_offset:
        found, truth = found - found.mean(), truth - truth.mean()
    episodes, miss = len(truth), found - truth
    counts = np.random.default_rng(0).multinomial(episodes, np.full(episodes, 1 / episodes), 4000) / episodes
    counts[0] = 1 / episodes
    size = np.sqrt(counts @ np.mean(truth**2, axis=1))
    errors, biases = np.sqrt(counts @ np.mean(miss**2, axis=1)) / size, counts @ miss.mean(axis=1) / size
    (low, high), bias_interval = (tuple(np.quantile(each, [5e-4, 1 - 5e-4]).tolist()) for each in (errors, biases))
    verdict = "unbiased" if high < tolerance else "biased" if low > tolerance else "inconclusive"
    factor = float(np.sum(found * truth) / np.sum(truth**2))
    other = "reward" if predicts == "cost" else "cost"
    candidates = {
        f'a flipped sign: it predicts {other}, not {predicts}. If that is meant, pass predicts="{other}"': -truth,
        f"a constant offset of {miss.mean():.3g}": truth + miss.mean(),
        f"a constant factor of {factor:.3g}": factor * truth,
    }
    fitting = (
        slip
        for slip, shape in candidates.items()
        if np.linalg.norm(found - shape) < tolerance * np.linalg.norm(shape - shape.mean())
    )
    distance = max(abs(errors[0] - tolerance), tolerance / 100)
    return CriticAudit(
        verdict=verdict,
        error=float(errors[0]),
        error_interval=(low, high),
        bias=float(biases[0]),
        bias_interval=(bias_interval[0], bias_interval[1]),
        correlation=float(np.corrcoef(found.ravel(), truth.ravel())[0, 1]) if np.ptp(found) else 0.0,
        slip=next(fitting, None) if verdict == "biased" else None,
        episodes_needed=math.ceil(episodes * ((high - low) / distance) ** 2) if verdict == "inconclusive" else episodes,
        tolerance=tolerance,
    )
