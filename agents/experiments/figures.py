"""Learning curves and the cost landscape."""

import io
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from pgenvs.checks import Array
from pgenvs.oracles.lyapunov import PrecisionError
from pgenvs.oracles.oracle import Oracle
from pgenvs.plants.base import root

# Okabe and Ito's colour-blind-safe palette.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_DASHES = ("-", "--", "-.", ":")
_AXIS = {"gap": "gap to the optimum, C/C* − 1", "score": "score (0 idle, 1 reference)", "return": "return"}
_LOWEST_GAP = 1e-6


@dataclass(frozen=True)
class Trace:
    """What the figures show of one agent: quartile curves against steps and seconds, and one run's gains."""

    label: str
    curves: list[tuple[Array, Array]]
    gains: Array


def style(index: int) -> dict[str, Any]:
    """Return a colour and dash that no nearby index has."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": _DASHES[index // len(COLOURS) % len(_DASHES)]}


def text(name: str) -> str:
    """Keep a user's name from being read as mathematics."""
    return name.replace("$", r"\$")


def _legend(figure: Figure, handles: list[Any], labels: list[str]) -> None:
    columns = max(1, min(len(labels), int(figure.get_figwidth() * 8 // (np.mean([len(s) for s in labels]) + 8))))
    figure.set_figheight(figure.get_figheight() + 0.22 * len(labels) / columns)
    figure.legend(handles, [text(label) for label in labels], loc="outside lower center", ncols=columns, frameon=False)


def _mark(panel: Any, level: float, name: str) -> None:
    panel.axhline(level, color="0.4", linewidth=0.7)
    panel.text(0.01, level, name, transform=panel.get_yaxis_transform(), color="0.4", fontsize=8, va="bottom")


def curves(title: str, metric: str, traces: list[Trace], reference: Trace | None, target: float) -> Figure:
    """Draw the median and the interquartile band against steps and against seconds."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    shown = np.concatenate([np.zeros(0)] + [trace.curves[0][1].ravel() for trace in traces])
    shown = shown[np.isfinite(shown)]
    top = min(2 * shown.max(initial=1.0), 1e6)
    for axis, (panel, name) in enumerate(zip(panels, ("environment steps", "training time (s)"), strict=True)):
        handles: list[Any] = []
        for index, trace in enumerate([*traces, *filter(None, [reference])]):
            x, quartiles = trace.curves[axis]
            # On a gap axis, an infinite cost runs along the top edge.
            low, median, high = (
                np.clip(quartiles, 1e-16, top)
                if metric == "gap"
                else np.where(np.isfinite(quartiles), quartiles, np.nan)
            )
            look = {"color": "black", "linestyle": ":"} if trace is reference else style(index)
            handles += panel.plot(x, median, linewidth=1.8, marker="o" if len(x) < 4 else "", **look)
            panel.fill_between(x, low, high, color=look["color"], alpha=0.18, linewidth=0)
        panel.set(xlabel=name, xscale="log" if any(len(trace.curves[axis][0]) for trace in traces) else "linear")
        panel.grid(alpha=0.25)
        if metric != "return":
            _mark(panel, target if metric == "gap" else 1 - target, "target")
        if metric == "gap" and any((trace.curves[axis][1] >= top).any() for trace in traces):
            _mark(panel, top, "infinite" if top < 1e6 else "1e6 or more")
    panels[0].set_ylabel(_AXIS[metric])
    if metric == "gap":
        panels[0].set(yscale="log", ylim=(max(min(shown.min(initial=1.0), target) / 2, _LOWEST_GAP), 2 * top))
    figure.suptitle(text(title))
    _legend(figure, handles, [trace.label for trace in [*traces, *filter(None, [reference])]])
    return figure


def landscape(title: str, oracle: Oracle, traces: list[Trace]) -> Figure | None:
    """Draw the gap over the plane through K* that holds K = 0 and most of the agents' paths.

    Distances are ‖√H·ΔK·√Σ‖ / √C*, whose square is the gap near K*. So the picture has no units, and a path
    is drawn near K* only if it is near in cost, along the directions shown.
    """
    plain = oracle.against == "optimum" and not oracle.plant.horizon and oracle.plant.B.size > 1
    if not plain or not any(len(trace.gains) for trace in traces) or not oracle.has_optimum:
        return None
    optimum = oracle.optimum()
    best, Sigma = optimum.K, optimum.Sigma_K
    moment = Sigma + 1e-9 * np.diag(np.where(np.diag(Sigma) > 0, np.diag(Sigma), 1))
    metric = np.kron(root(oracle.riccati.H).T, root(moment).T) / np.sqrt(optimum.C_K)
    paths = [
        (index, trace, (trace.gains - best.ravel()) @ metric.T)
        for index, trace in enumerate(traces)
        if len(trace.gains)
    ]
    size = np.linalg.norm(first := metric @ best.ravel())
    if not size:
        return None
    first /= size
    rest = np.concatenate([path for _, _, path in paths] + [1e-6 * size * np.eye(best.size)])
    rest /= np.maximum(1, np.linalg.norm(rest, axis=1, keepdims=True) / size)  # A runaway must not pick the plane.
    basis = np.stack([first, np.linalg.svd(rest - np.outer(rest @ first, first), full_matrices=False)[2][0]])
    x, y = (np.linspace(-extent * size, extent * size, 121) for extent in (1.6, 1.2))
    changes = np.stack(np.meshgrid(x, y), axis=-1) @ np.linalg.solve(metric, basis.T).T
    try:
        grid = oracle.evaluate(best + changes.reshape(len(y), len(x), *best.shape))
    except PrecisionError:
        return None
    gap = np.ma.masked_invalid(np.clip(grid.C_K / oracle.optimal_cost() - 1, 1e-3, np.inf))
    figure = Figure(figsize=(7.5, 5.2), layout="constrained")
    panel = figure.subplots()
    panel.set_facecolor("#3b3b3b")
    shades = mpl.colormaps["Greys"](np.linspace(0, 0.55, 10))
    filled = panel.contourf(x, y, gap, np.geomspace(1e-3, 1e2, 11), norm=LogNorm(), colors=shades, extend="max")
    figure.colorbar(filled, label=_AXIS["gap"], ticks=np.geomspace(1e-3, 1e2, 6))
    if grid.stable.any() and not grid.stable.all():
        panel.contour(x, y, grid.stable, [0.5], colors="black", linewidths=1)
    handles: list[Any] = []
    for index, _, path in paths:
        handles += panel.plot(*(path @ basis.T).T, marker=".", markersize=3, linewidth=1.3, **style(index))
    handles += [*panel.plot(0, 0, "k*", markersize=11), Patch(color="#3b3b3b")]
    panel.set(
        xlim=x[[0, -1]],
        ylim=y[[0, -1]],
        title=f"{text(title)}\nmedian runs, projected on a plane through K*",
        xlabel="along K*, measured from K*",
        ylabel="across",
    )
    _legend(figure, handles, [trace.label for _, trace, _ in paths] + ["K*", "infinite cost"])
    return figure


def encoded(figure: Figure, kind: str) -> bytes:
    """Return a figure as "png" or "pdf"."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()
