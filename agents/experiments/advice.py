"""What to try when a run ends with a loop that is not stable."""

from typing import Any

from pgenvs.rollouts.describe import Description

from ..descent import Descent
from ..sb3.baselines import Baseline
from .study import AgentChoice

# With default settings these budgets stabilise every plant of benchmarks/learning.py.
ENOUGH = {Descent: 1_000_000, Baseline: 200_000}


def advice(agent: Any, choice: AgentChoice, facts: Description, steps: int) -> str:
    """Return the first remedy that applies to an agent that was built from this choice."""
    if not type(agent).__module__.startswith("pgenvs."):  # What helps ours need not help anyone else's.
        return ""
    if choice.settings:
        return f"The defaults are built to stabilise from zero, so try it without {', '.join(choice.settings)}."
    enough = next((budget for kind, budget in ENOUGH.items() if isinstance(agent, kind)), None)
    if enough is None:
        return "This method stabilises a plant slowly, if at all. Try the agent ars."
    if steps < enough:
        remedy = f"steps={enough} as its own budget" if choice.steps else f"--steps {enough}"
        return f"It works towards a stable loop by stages, and had not arrived. Try {remedy}."
    if not facts.is_linear:
        return "Search by sampling has failed on this plant. Try the agent pathwise, which uses the model."
    if facts.partial_sensors:
        return "These sensors may call for a full-order controller. Try the agent multi-start with policy=dynamic."
    return "Search by sampling has failed on this plant. Try the agent identification, or else policy-iteration."
