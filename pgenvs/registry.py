"""The ids that Gymnasium knows."""

import re
from typing import Any, NamedTuple

import gymnasium as gym


class Problem(NamedTuple):
    """One of our envs. `plant` is "module:Class" within `pgenvs.plants`, or None for a linear one."""

    plant: str | None
    steps: int
    description: str


ENVIRONMENTS = {
    "LQR": Problem(None, 100, "linear state feedback with exact oracles"),
    "LQG": Problem(None, 100, "linear output feedback with exact oracles"),
    "Pendulum": Problem("pendulum:Pendulum", 200, "swing-up or balance from an angle sensor"),
    "CartPole": Problem("cartpole:CartPole", 200, "balance or swing-up from positions"),
    "Quadrotor": Problem("quadrotor:Quadrotor", 200, "planar tracking in gusts"),
    "Push": Problem("push:Push", 100, "a finger pushes a puck to a goal"),
    "Arm": Problem("arm:Arm", 100, "an arm of 1 to 12 links, with an exact optimum"),
    "Nonlinear": Problem("custom:CustomPlant", 100, "your own f, g and cost"),
}
# The probes of `audit_learner`. Each ends its own episodes, sooner than this time limit.
PROBES = ["Learning", "Truncation", "Termination", "Discount"]
PROBES += ["RewardTiming", "EpisodeLeak", "Autoreset", "ActionBounds"]
_PROBE_STEPS = 100
_ENTRY_POINTS = {
    "": ("pgenvs.envs.single:PlantEnv", "pgenvs.envs.vector:PlantVectorEnv"),
    "Pixels": ("pgenvs.envs.wrappers:pixel_env", "pgenvs.envs.wrappers:pixel_vector_env"),
}


def register(id: str, plant: type, *, max_episode_steps: int = 200, **defaults: Any) -> None:
    """Register a subclass of `NonlinearPlant` as an env, and as its twin that is seen through a camera.

    Args:
        id: Such as "mine/Acrobot-v0". The twin is then "mine/AcrobotPixels-v0".
        plant: The class.
        max_episode_steps: The time limit.
        defaults: Keywords that `gym.make` passes unless it is given others.
    """
    from .plants.nonlinear import NonlinearPlant

    if not (isinstance(plant, type) and issubclass(plant, NonlinearPlant)):
        raise ValueError(f"plant must be a subclass of pgenvs.NonlinearPlant; got {plant!r:.60}.")
    _register(id, max_episode_steps, problem=plant, **defaults)


def _register(id: str, steps: int, **keywords: Any) -> None:
    for suffix, (single, vector) in _ENTRY_POINTS.items():
        gym.register(
            re.sub(r"(?=(-v\d+)?$)", suffix, id, count=1),
            entry_point=single,
            vector_entry_point=vector,
            kwargs=keywords,
            max_episode_steps=steps,
            # The envs check actions and call order themselves, for less than these wrappers cost.
            order_enforce=False,
            disable_env_checker=True,
        )


def register_all() -> None:
    """Register our own envs."""
    for name, problem in ENVIRONMENTS.items():
        _register(f"pgenvs/{name}-v0", problem.steps, problem=name)
    for name in PROBES:
        entry_points: Any = {
            "entry_point": "pgenvs.envs.probes:single",
            "vector_entry_point": "pgenvs.envs.probes:vector",
        }
        gym.register(f"pgenvs-probes/{name}-v0", kwargs={"name": name}, max_episode_steps=_PROBE_STEPS, **entry_points)
