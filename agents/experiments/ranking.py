"""`pgenvs audit`: the built-in estimators, ranked by their error per sample."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from pgenvs.audit.gradient import GradientAudit, audit_gradient
from pgenvs.rollouts.describe import describe

from .. import storage
from ..audited import ESTIMATORS, make_estimator
from ..estimators import NO_CRITIC
from ..zeroth_order import ZEROTH_ORDER
from . import figures, tables

# Per call. With so many, 50 calls settle all but the noisiest estimators.
EPISODES = 4096


def rank_estimators(
    env: Any, action_std: float | None, horizon: int, calls: int, seed: int
) -> dict[str, GradientAudit]:
    """Audit each estimator on one objective, at K = 0 or else at a poor stabilising gain. The best comes first."""
    facts = describe(env)
    oracle = facts.require_oracle("pgenvs audit")
    if not facts.shows_state:
        raise ValueError("pgenvs audit needs an env that shows its state, for the exact critics.")
    if oracle.against != "optimum":
        raise ValueError("pgenvs audit needs one plant with no mask.")
    K = np.zeros_like(oracle.riccati.K)
    K = K if oracle.evaluate(K).stable else oracle.stabilising_controller()
    objective: dict[str, Any] = {
        "action_std": facts.action_space.high / 10 if action_std is None else action_std,
        "horizon": horizon,
    }
    nudge = 0.01 * float(np.abs(oracle.riccati.K).max() or 1)
    audits = {}
    for name in ESTIMATORS:
        critics = (
            [""] if name in (*NO_CRITIC, *ZEROTH_ORDER) else ["exact", "fitted"] if name == "baseline" else ["exact"]
        )
        for critic in critics:
            estimator = make_estimator(
                name, episodes=EPISODES, critic=critic or "exact", perturbation=nudge, **objective
            )
            label = f"{name} ({critic} critic)" if critic else name
            audits[label] = audit_gradient(estimator, env, K, calls=calls, seed=seed, **objective)
    return dict(sorted(audits.items(), key=lambda item: item[1].variance))


def show_ranking(audits: dict[str, GradientAudit], path: Path) -> None:
    """Print the table, and draw each estimator's relative variance from one episode."""
    heading = ["estimator", "variance per episode", "episodes for 10% error", "bias", "verdict"]
    rows = [
        [
            name,
            f"{EPISODES * a.variance:.3g}",
            f"{100 * EPISODES * a.variance:,.0f}",
            "{:.1%} to {:.1%}".format(*a.bias_interval),
            a.verdict,
        ]
        for name, a in audits.items()
    ]
    tables.show(
        "Gradient estimators",
        heading,
        rows,
        ["Variance and bias are relative to the exact gradient. An exact critic uses the model."],
    )
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    panel = figure.subplots()
    for row, (name, audit) in enumerate(audits.items()):
        colour = figures.COLOURS[2 if "exact" in name else 1 if name in ZEROTH_ORDER else 0]
        panel.plot(EPISODES * np.array(audit.variance_interval), [row, row], color=colour)
        panel.plot(EPISODES * audit.variance, row, "o", color=colour)
    panel.set_yticks(range(len(audits)), list(audits))
    panel.set(
        xscale="log", xlabel="variance of one episode's estimate / ‖∇C‖²", title="Error per sample (lower is better)"
    )
    kinds = {"likelihood ratio": 0, "zeroth order": 1, "with the exact critic, which uses the model": 2}
    handles = [Line2D([], [], marker="o", color=figures.COLOURS[colour]) for colour in kinds.values()]
    figure.legend(handles, list(kinds), loc="outside lower center", ncols=3, frameon=False)
    panel.invert_yaxis()
    panel.grid(alpha=0.25)
    with storage.atomic(path) as file:
        file.write(figures.encoded(figure, path.suffix[1:]))
    print(f"Figure: {path}")
