"""Agents by name."""

import importlib
import inspect
import os
import sys
from collections.abc import Iterator
from typing import Any

from pgenvs import checks

from . import storage

# Name: (class, settings that the name implies, description).
AGENTS: dict[str, tuple[str, dict[str, Any], str]] = {
    "reinforce": ("REINFORCE", {}, "likelihood ratio with GAE and a fitted critic"),
    "reinforce-v0": ("REINFORCE", {"estimator": "trajectory"}, "likelihood ratio of whole trajectories"),
    "reinforce-v1": ("REINFORCE", {"estimator": "cost-to-go"}, "likelihood ratio with the cost-to-go"),
    "actor-critic": ("ActorCritic", {}, "likelihood ratio with the TD residual"),
    "npg": ("NaturalPolicyGradient", {}, "model-free natural policy gradient"),
    "acktr": ("ACKTR", {}, "natural gradient with Kronecker factors"),
    "svpg": ("SVPG", {}, "Stein variational policy gradient"),
    "ars": ("ARS", {}, "augmented random search, V2"),
    "one-point": ("ZerothOrder", {"estimator": "one-point"}, "zeroth order, one rollout a direction"),
    "shifted": ("ZerothOrder", {"estimator": "shifted"}, "zeroth order, against the unperturbed cost"),
    "two-point": ("ZerothOrder", {"estimator": "two-point"}, "zeroth order, antithetic: basic random search"),
    "cem": ("CrossEntropy", {}, "cross-entropy method"),
    "cma-es": ("CMAES", {}, "evolution strategy with covariance adaptation"),
    "genetic": ("Genetic", {}, "differential evolution"),
    "simulated-annealing": ("SimulatedAnnealing", {}, "generalised simulated annealing"),
    "discount-annealing": ("DiscountAnnealing", {}, "ARS with a rising discount, for unstable plants"),
    "lspi": ("LSPI", {}, "least-squares policy iteration"),
    "identification": ("Identification", {}, "least-squares model, then Riccati"),
    "gradient-descent": ("GradientDescent", {}, "exact gradient descent"),
    "natural-gradient": ("NaturalGradient", {}, "exact natural gradient"),
    "gauss-newton": ("GaussNewton", {}, "exact Gauss-Newton"),
    "policy-iteration": ("PolicyIteration", {}, "exact policy iteration"),
    "lbfgs": ("LBFGS", {}, "exact quasi-Newton"),
    "multi-start": ("MultiStart", {}, "exact quasi-Newton from many starts"),
    "pathwise": ("Pathwise", {}, "descent on the gradient through the simulator"),
    "ppo": ("PPO", {}, "Stable-Baselines3 PPO"),
    "sac": ("SAC", {}, "Stable-Baselines3 SAC"),
    "a2c": ("A2C", {}, "Stable-Baselines3 A2C"),
    "trpo": ("TRPO", {}, "sb3-contrib TRPO"),
}


def import_from_here() -> None:
    """Let "module:name" find the current folder's modules, where a console script does not look by itself."""
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())


def imported(name: str, what: str, kind: str) -> Any:
    """Return the class or function that "module:name" names."""
    module, _, attribute = name.partition(":")
    import_from_here()
    try:
        found = importlib.import_module(module)
    except (ModuleNotFoundError, ValueError, TypeError) as error:
        raise ValueError(f"Cannot import the {what} {name!r}: {error}. Write it as module:{kind}.") from error
    names = [key for key, value in vars(found).items() if callable(value) and not key.startswith("_")]
    return getattr(found, checks.choice(f"{kind.lower()} in {module}:", attribute, names))


def agent_class(name: Any) -> tuple[Any, dict[str, Any]]:
    """Return the class and the implied settings of a name, of "module:Class", or of a class."""
    if isinstance(name, type):
        return name, {}
    if isinstance(name, str) and ":" in name:
        return imported(name, "agent", "Class"), {}
    attribute, settings, _ = AGENTS[checks.choice("agent", name, AGENTS)]
    return getattr(importlib.import_module(__package__), attribute), dict(settings)


def checked_settings(kind: Any, settings: dict[str, Any]) -> dict[str, Any]:
    """Refuse a setting that the class does not take, naming the nearest that it does."""
    parameters = inspect.signature(kind).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in settings:
            checks.choice(f"setting of {kind.__name__}", key, list(parameters)[1:])
    return settings


def make_agent(name: Any, env: Any, **settings: Any) -> Any:
    """Build an agent from a name in `pgenvs list`, "module:Class", or a class."""
    kind, implied = agent_class(name)
    return kind(env, **(implied | checked_settings(kind, settings)))


def _descendants(kind: Any) -> Iterator[Any]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def load(path: str | os.PathLike[str], env: Any = None, **settings: Any) -> Any:
    """Read any saved agent. See `Agent.load`. A class of your own must have been imported: files run no code."""
    header, _ = storage.read_agent(path)
    with storage.reading(path, "agent"):
        name, module = header["agent"], header["module"]
    package = importlib.import_module(__package__)
    if module.startswith(__package__):
        kind = getattr(package, checks.choice("agent class", name, package.__all__))
    else:  # A script's class is in __main__ when it runs, and in its own module when it is imported.
        known = {each.__module__: each for each in _descendants(package.Agent) if each.__name__ == name}
        own = [each for home, each in known.items() if not home.startswith(__package__)]
        if not own:
            raise ValueError(
                f"{path} holds your own agent {module}:{name}. Import that first, or give pgenvs play --agent-class."
            )
        kind = known.get(module, own[-1])
    return kind.load(path, env, **settings)
