"""Take any linear policy back to control engineering: its margins, and its `StateSpace`."""

from typing import Any

import gymnasium as gym
import numpy as np

from ..kernels.noise import episode_keys
from ..oracles import statespace
from ..oracles.controllers import Feedback
from ..oracles.margins import Margins
from ..oracles.oracle import Oracle
from ..rollouts.describe import describe
from ..rollouts.network_policy import NetworkPolicy
from ..rollouts.plan import Plan
from ..rollouts.rollout import episode_length, runnable
from ..rollouts.routes import run_episodes
from .gap import exact_form
from .linearity import LinearityWatch

_WATCHED_EPISODES = 256


def _loop(env: Any, policy: Any, caller: str) -> tuple[Oracle, Feedback]:
    """Return the oracle of an env or a plant, and the controller that a policy is on it."""
    if not (isinstance(env, gym.Env | gym.vector.VectorEnv) or (isinstance(env, str) and "/LQ" in env)):
        oracle = env if isinstance(env, Oracle) else Oracle(env)
        return oracle, oracle.feedback(policy)
    facts = describe(env)
    if facts.linear_oracle is None:
        raise ValueError(f"{caller} needs a linear pgenvs env, or a plant such as env.unwrapped.linearisation.")
    if facts.history is None or not facts.unchanged:
        raise ValueError(f"{caller} cannot see through a camera, lidar, or a wrapper that may change the loop.")
    policy = runnable(policy, facts)
    feedback, watch = exact_form(policy, facts), LinearityWatch()
    if not isinstance(policy, NetworkPolicy):
        keys = episode_keys(0, range(_WATCHED_EPISODES))
        run_episodes(facts, policy, Plan(keys, episode_length(facts, facts.time_limit or 100), watch=watch))
        feedback = Feedback(watch.fit, facts.history) if watch.agrees and watch.fit is not None else None
    if feedback is None:
        raise ValueError(f"{caller} needs a linear controller, and this policy is not known or seen to be one.")
    return facts.linear_oracle, feedback


def margins(env: Any, policy: Any) -> Margins:
    """Return the H∞ norm and the disk, gain and phase margins of a linear policy on a linear env or plant."""
    oracle, feedback = _loop(env, policy, "margins")
    return oracle.margins(feedback)


def to_statespace(env: Any, policy: Any, *, physical: bool = False) -> Any:
    """Return a linear policy as python-control's `StateSpace` from y to u, signs included, with the plant's dt.

    Args:
        env: A linear env, or a plant.
        policy: A gain, a controller, or a linear agent.
        physical: Include the integrators and the memories that the env keeps for its observation. The inputs are
            then the plant's own measurement y, followed by the reference's states r.
    """
    oracle, feedback = _loop(env, policy, "to_statespace")
    plant, wiring = oracle.plant, oracle.plant.wiring
    controller, measured = statespace.as_dynamic(feedback, plant.inputs, plant.outputs), plant.outputs
    if physical and wiring:
        if wiring.front is None:
            raise ValueError("This plant's sensors were replaced, so it has no physical form.")
        controller, measured = statespace.behind(wiring.front, controller), wiring.core.outputs
    inputs = [f"y[{i}]" if i < measured else f"r[{i - measured}]" for i in np.arange(controller.D.shape[1])]
    return statespace.exported(controller, plant.dt, inputs=inputs, outputs=[f"u[{i}]" for i in range(plant.inputs)])
