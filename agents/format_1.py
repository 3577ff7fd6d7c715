"""The migration of files in format 1, which 0.1.0 wrote. They left some settings to the defaults of that release."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from pgenvs.checks import Array

_LINEAR_ACTOR = {"log_std_init": -3, "net_arch": {"pi": [], "vf": [128, 128]}, "activation_fn": "SiLU"}
_ON_LINEAR_ENVS: dict[str, dict[str, Any]] = {
    "PPO": {"gamma": 0.9, "gae_lambda": 0.3, "n_steps": 100, "batch_size": 400, "learning_rate": 1e-3}
    | {"anneal": 12_000, "policy_kwargs": _LINEAR_ACTOR},
    "SAC": {"gamma": 0.95, "learning_rate": 4e-3, "batch_size": 128, "tau": 0.2, "ent_coef": 1e-3}
    | {"gradient_steps": 2, "learning_starts": 320, "anneal": 12_000}
    | {"policy_kwargs": {"net_arch": {"pi": [], "qf": [64, 64]}, "activation_fn": "GELU"}},
    "A2C": {"gamma": 0.9, "gae_lambda": 0.9, "n_steps": 10, "learning_rate": 3e-4, "normalize_advantage": True}
    | {"policy_kwargs": _LINEAR_ACTOR | {"log_std_init": -2}},
    "TRPO": {"gamma": 0.95, "gae_lambda": 0.6, "n_steps": 50, "batch_size": 100, "learning_rate": 0.01}
    | {"target_kl": 0.003, "policy_kwargs": _LINEAR_ACTOR},
}
# None stands for SB3's own layers.
_STOCK_ACTOR = {"log_std_init": -1, "net_arch": None}
_ELSEWHERE: dict[str, dict[str, Any]] = {
    "PPO": {"gamma": 0.97, "n_steps": 256, "batch_size": 256, "learning_rate": 1e-3, "policy_kwargs": _STOCK_ACTOR},
    "SAC": {"gamma": 0.99, "num_envs": 4, "gradient_steps": 2, "learning_rate": 1e-3, "buffer_size": 100_000}
    | {"policy_kwargs": {"net_arch": None}},
    "A2C": {"gamma": 0.97, "policy_kwargs": _STOCK_ACTOR},
    "TRPO": {"gamma": 0.97, "n_steps": 256, "policy_kwargs": _STOCK_ACTOR},
}
_NO_NEW_PARTS = {"grow_horizon": False, "grow_batch": False, "grow_discount": False, "burn_in": 0.0}
_LIKELIHOOD_RATIO = ("REINFORCE", "ActorCritic", "NaturalPolicyGradient", "ACKTR", "SVPG")
_RANDOM_SEARCH = ("ARS", "DiscountAnnealing")
_BLACK_BOX = (*_RANDOM_SEARCH, "ZerothOrder", "CrossEntropy", "CMAES", "Genetic", "SimulatedAnnealing")

Agent = tuple[dict[str, Any], dict[str, Array]]


def upgrade_agent(header: dict[str, Any], arrays: dict[str, Array]) -> Agent:
    """Return an agent's header and arrays in format 2. The parts that 0.1.0 did not have are left out."""
    name = header["agent"]
    settings = {key: value for key, value in header["settings"].items() if value is not None}
    given = list(settings)
    if "policy" in settings and len(header["spaces"][0]) != 3:
        del settings["policy"]["components"]  # They had no effect.
    if name in _ELSEWHERE:
        settings, arrays = _baseline(name, settings, arrays, (header["env"] or {}).get("id", ""))
    else:
        settings, arrays = _own_agent(name, settings, arrays)
    return header | {"module": __package__, "settings": settings, "given": given, "wrappers": []}, arrays


def _own_agent(name: str, settings: dict[str, Any], old: dict[str, Array]) -> Agent:
    network = bool(settings.get("policy", {}).get("hidden"))
    defaults: dict[str, Any] = dict(_NO_NEW_PARTS)
    if name in _LIKELIHOOD_RATIO:
        defaults |= {"decay": 0.0, "whiten": {"floor": 1e-3, "peak": False}}
        settings["critic"] = settings["critic"].replace("fitted", "quadratic")
        if "policy" in settings:  # Only a torch module, which is code, was trained by Adam.
            del settings["learning_rate"]
    if name in _BLACK_BOX:
        defaults |= {"tail_cost": False, "whiten": {"floor": 0.01}, "action_noise": 0.0}
    if name in _RANDOM_SEARCH:
        defaults |= {"perturbation": 0.15 if network else 0.07, "grow_discount": name == "DiscountAnnealing"}
    homes = {"mean": "coordinates.mean", "whitening": "coordinates.matrix", "moments": "whiten.moments"}
    arrays = {key if key.startswith("sums.") else homes.get(key, f"policy.{key}"): array for key, array in old.items()}
    if "pace" in old:  # Its trend was three times as long as today's.
        arrays |= {"adapt_step.trend": old["pace"][:-1] / 3, "adapt_step.factor": np.asarray(old["pace"][-1])}
    return defaults | settings, arrays


def _baseline(name: str, settings: dict[str, Any], old: dict[str, Array], env_id: str) -> Agent:
    if not settings["tuned"]:
        return settings, old
    # The env may not be described, but only those on linear envs had an actor without hidden layers.
    deep_actor = any(re.search(r"policy_net|latent_pi|cnn", key) for key in old)
    env_is_linear = not deep_actor or env_id.startswith("pgenvs/LQ")
    arrays = old | {"rewards.scale": np.sqrt(old["ret_rms.var"]), "rewards.fitted": np.asarray(True)}
    defaults = _NO_NEW_PARTS | {"policy": {"bias": True}, "whiten": {"floor": 1e6, "weight": 0.05}}
    if "obs_rms.mean" in old:
        mean, variance = old["obs_rms.mean"].ravel(), old["obs_rms.var"].ravel()
        arrays |= {"coordinates.mean": mean, "coordinates.matrix": np.diag(1 / np.sqrt(variance + 1e-30))}
        arrays |= {"whiten.moments": np.vstack([mean, np.diag(variance) + np.outer(mean, mean)])}
        arrays |= {"policy.weights": np.zeros((len(mean) + 1) * old["middle"].size)}
    table = (_ON_LINEAR_ENVS if env_is_linear and "obs_rms.mean" in old else _ELSEWHERE)[name]
    if "policy_kwargs" in settings.get("options", {}):  # They replaced the tuned ones.
        table = table | {"policy_kwargs": {"net_arch": None}}
    return defaults | settings | {"tuned": {"num_envs": 16} | table}, arrays


def study_target(folder: Path) -> float:
    """Return a study's target, which only the heading of its report held; 0.05 without a report."""
    page = folder / "report.html"
    found = re.search(r"<th>steps to ([\d.e-]+)(%?)</th>", page.read_text("utf-8")) if page.exists() else None
    if found is None:
        return 0.05
    return float(found[1]) / 100 if found[2] else round(1 - float(found[1]), 12)
