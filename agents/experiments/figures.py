"""Learning curves, performance profiles and the cost landscape."""

import io
import math
from dataclasses import dataclass
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from pgenvs.checks import Array
from pgenvs.oracles.lyapunov import PrecisionError
from pgenvs.oracles.oracle import Oracle
from pgenvs.plants.base import root

from .aggregate import THRESHOLDS, Aggregate

# Okabe and Ito's colour-blind-safe palette.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777")
_DASHES = ("-", "--", "-.", ":")
_AXIS = {"gap": "gap, C/C* − 1", "score": "score (0 idle, 1 reference)", "return": "return"}
_LOWEST_GAP, _HIGHEST_GAP = 1e-6, 1e4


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


def legend(figure: Figure, handles: list[Any], labels: list[str], title: str | None = None) -> None:
    """Put a legend below the panels, where it covers nothing."""
    columns = max(1, min(len(labels), int(figure.get_figwidth() * 8 // (np.mean([len(s) for s in labels]) + 8))))
    figure.set_figheight(figure.get_figheight() + 0.22 * len(labels) / columns)
    labels = [text(label) for label in labels]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, title=title)


class ValueAxis:
    """The vertical axis for some values of a metric.

    Gaps are logarithmic. What lies off that scale gets a shaded strip of its own, so that it is neither lost nor
    mistaken for a number.
    """

    def __init__(self, metric: str, values: Any, target: float | None = None) -> None:
        values, self._metric, self._target = np.ravel(values), metric, target
        inside = [*values[(values > _LOWEST_GAP) & (values < _HIGHEST_GAP)], *filter(None, [target])] or [1.0]
        self._low = math.floor(math.log10(max(0.9 * min(inside), _LOWEST_GAP)))
        self._high = math.ceil(math.log10(min(1.1 * max(inside), _HIGHEST_GAP)))
        self._strip = 0.09 * (self._high - self._low)
        self._below, self._above = np.any(values <= _LOWEST_GAP), np.any(values >= _HIGHEST_GAP)
        self._huge = np.any(np.isfinite(values) & (values >= _HIGHEST_GAP))

    def place(self, values: Array) -> Array:
        """Return where values are drawn."""
        if self._metric != "gap":
            return np.where(np.isfinite(values), values, np.nan)
        under, over = 10 ** (self._low - self._strip), 10 ** (self._high + self._strip)
        return np.select([values <= _LOWEST_GAP, values >= _HIGHEST_GAP], [under, over], values)

    def draw(self, panel: Any) -> None:
        """Set a panel's scale, ticks and label."""
        panel.grid(alpha=0.25)
        if panel.get_subplotspec().is_first_col():
            panel.set_ylabel(_AXIS[self._metric])
        if self._target is not None and self._metric != "return":
            level = self._target if self._metric == "gap" else 1 - self._target
            panel.axhline(level, color="0.4", linewidth=0.7)
            panel.text(0.01, level, "target", transform=panel.get_yaxis_transform(), color="0.4", size=8, va="bottom")
        if self._metric != "gap":
            return
        panel.set_yscale("log")
        powers = range(self._low, self._high + 1, 1 + (self._high - self._low) // 9)
        ticks, ends = {10.0**power: percent(10.0**power) for power in powers}, [float(self._low), self._high]
        names = f"≤ {percent(_LOWEST_GAP)}", f"≥ {percent(_HIGHEST_GAP)}" if self._huge else "∞"
        for side, (shown, sign) in enumerate([(self._below, -1), (self._above, 1)]):
            if shown:
                near, middle, ends[side] = (ends[side] + sign * self._strip * share for share in (0.5, 1, 1.5))
                panel.axhspan(10**near, 10 ** ends[side], color="0.92", zorder=0)
                ticks[10**middle] = names[side]
                if side == 0 or self._huge:
                    ticks.pop((_LOWEST_GAP, _HIGHEST_GAP)[side], None)
        panel.set_yticks(list(ticks), list(ticks.values()))
        panel.set_yticks([], minor=True)
        panel.set_ylim(10.0 ** np.array(ends))


def percent(share: float, _: Any = None) -> str:
    """Return a tick's label."""
    return f"{100 * share:,.10g}%"


def curves(title: str, metric: str, traces: list[Trace], reference: Trace | None, target: float) -> Figure:
    """Draw the median and the interquartile band against steps, and against seconds if those were measured."""
    every, names = [*traces, *filter(None, [reference])], ["environment steps", "training time (s)"]
    names = names if any(len(trace.curves[1][0]) for trace in traces) else names[:1]
    figure = Figure(figsize=(4 + 3 * len(names), 4), layout="constrained")
    shown = np.concatenate([quartiles.ravel() for trace in traces for _, quartiles in trace.curves[: len(names)]])
    # Unless an agent gets down to round-off too, the reference leaves the picture, so as not to squash the others.
    leaves = not np.any(shown <= _LOWEST_GAP)
    if reference:
        own = reference.curves[0][1]
        shown = np.append(shown, own[:, :1] if leaves else own)
    scale = ValueAxis(metric, shown, target)
    for axis, panel in enumerate(figure.subplots(1, len(names), sharey=True, squeeze=False)[0]):
        for index, trace in enumerate(every):
            x, quartiles = trace.curves[axis]
            low, median, high = quartiles if trace is reference and leaves else scale.place(quartiles)
            look = {"color": "black", "linestyle": ":"} if trace is reference else style(index)
            panel.plot(x, median, linewidth=1.8, marker="o" if len(x) < 4 else "", **look)
            panel.fill_between(x, low, high, color=look["color"], alpha=0.18, linewidth=0)
        _spread(panel, np.concatenate([trace.curves[axis][0] for trace in every]))
        panel.set_xlabel(names[axis])
        scale.draw(panel)
    figure.suptitle(text(title))
    legend(
        figure,
        list(figure.axes[0].lines[: len(every)]),
        [trace.label for trace in every],
        "median and quartiles over seeds",
    )
    return figure


def _spread(panel: Any, x: Array) -> None:
    """Give a panel a horizontal scale that suits these positive values, with few enough labels to read."""
    ratio = x.max() / x.min() if len(x) else 1
    if ratio < 10:
        panel.locator_params(axis="x", nbins=5)
        return
    panel.set_xscale("log")
    panel.xaxis.set_minor_formatter(NullFormatter())
    if ratio < 100:
        panel.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        panel.xaxis.set_major_formatter("{x:,.10g}")


def profiles(title: str, groups: list[list[Aggregate]]) -> Figure:
    """Draw each agent's performance profile: a panel for each set of envs."""
    figure = Figure(figsize=(2.5 + 4 * len(groups), 4), layout="constrained")
    agents, handles = list(dict.fromkeys(each.agent for group in reversed(groups) for each in group)), {}
    for group, panel in zip(groups, figure.subplots(1, len(groups), sharey=True, squeeze=False)[0], strict=True):
        for each in group:
            look = style(agents.index(each.agent))
            (handles[each.agent],) = panel.step(THRESHOLDS, each.profile[0], where="post", linewidth=1.8, **look)
            panel.fill_between(THRESHOLDS, *each.profile[1:], step="post", color=look["color"], alpha=0.18, linewidth=0)
        panel.set(
            xscale="log", xlim=THRESHOLDS[[0, -1]], ylim=(0, 1.02), xlabel="gap", title=f"{len(group[0].envs)} envs"
        )
        panel.xaxis.set_major_formatter(percent)
        panel.grid(alpha=0.25)
    figure.axes[0].set_ylabel("share of the runs that end within that gap")
    figure.suptitle(text(title))
    legend(figure, [handles[agent] for agent in agents], agents)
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
    gains = best + changes.reshape(len(y), len(x), *best.shape)
    try:
        grid = oracle.evaluate(gains)
    except PrecisionError:
        return None
    gap = np.clip(grid.C_K / oracle.optimal_cost() - 1, 1e-3, 1e3)
    # The spectral radius is continuous where the cost jumps, so its contours are smooth.
    radius, edge = np.abs(oracle.poles(gains)[..., 0]), 1 / np.sqrt(oracle.plant.gamma)
    figure = Figure(figsize=(7.5, 5.2), layout="constrained")
    panel = figure.subplots()
    shades = mpl.colormaps["Greys"](np.linspace(0, 0.55, 10))
    filled = panel.contourf(x, y, gap, np.geomspace(1e-3, 1e2, 11), norm=LogNorm(), colors=shades, extend="max")
    figure.colorbar(filled, label=_AXIS["gap"], ticks=np.geomspace(1e-3, 1e2, 6), format=FuncFormatter(percent))
    if radius.max() > edge:
        panel.contourf(x, y, radius, [edge, radius.max() + 1], colors="#3b3b3b")
    if radius.min() < 1 < radius.max():
        panel.contour(x, y, radius, [1], colors="black", linewidths=1)
    handles: list[Any] = []
    for index, _, path in paths:
        handles += panel.plot(*(path @ basis.T).T, marker=".", markersize=3, linewidth=1.3, **style(index))
    handles += [*panel.plot(0, 0, "k*", markersize=11), Patch(color="#3b3b3b")]
    panel.set(
        xlim=x[[0, -1]],
        ylim=y[[0, -1]],
        title=f"{text(title)}\nmedian runs, projected on a plane through K*",
        xlabel="distance from K*, along K*; near K* its square is the gap",
        ylabel="distance across, where the paths spread most",
    )
    legend(figure, handles, [trace.label for _, trace, _ in paths] + ["K*", "infinite cost"])
    return figure


def encoded(figure: Figure, kind: str) -> bytes:
    """Return a figure in a format such as "png" or "pdf"."""
    buffer = io.BytesIO()
    with mpl.rc_context({"pdf.fonttype": 42}):  # Publishers refuse the default, Type 3.
        figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()
