"""REINFORCE and ARS beside PPO and SAC, on equal budgets. `make demo` runs this."""

import sys

from pgenvs.agents import compare

seeds, steps = (1, 2000) if "--quick" in sys.argv else (3, 40_000)
result = compare("pgenvs/LQR-v0", ["reinforce", "ars", "ppo", "sac"], seeds=seeds, steps=steps)
print(f"Figure: {result.folder / 'curves-1.png'}")
sys.exit(result.failed > 0)
