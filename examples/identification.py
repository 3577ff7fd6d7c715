"""The yardstick: from 20-step rollouts on the Laplacian plant, fitting a model beats every model-free agent.

LSPI comes close because it bootstraps. Random search maximises the 20-step return, whose best gain is unstable.
"""

import sys

from pgenvs.agents import compare

env = {"id": "pgenvs/LQR-v0", "plant": "laplacian"}
agents = [{"name": name, "horizon": 20, "action_std": 1.0} for name in ("identification", "lspi")]
agents.append({"name": "lspi", "label": "lspi (its own, louder exploration)", "horizon": 20})
agents.append({"name": "ars", "label": "ars (no cost past the episode)", "horizon": 20, "tail_cost": False})
compare(env, agents, seeds=2 if "--quick" in sys.argv else 100, steps=5000, workers=1)
