"""How much a result depends on each swept setting."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from . import figures
from .statistics import Summary

MOST_COLUMNS = 3


def swept_keys(sweeps: list[dict[str, Any]]) -> list[str]:
    """Return the settings that any agent sweeps."""
    return list(dict.fromkeys(key for each in sweeps for key in each["values"]))


def cell(value: Any) -> Any:
    """Return a setting's value as a number or text."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def sensitivity(title: str, points: list[tuple[dict[str, Any], Summary]]) -> Figure | None:
    """Draw the median and its interval against each setting, with a line for each choice of the others.

    An agent that sweeps nothing is a level line, in its band.

    `points` has each agent's entry of `Study.sweeps`, with its summary.
    """
    if not (keys := swept_keys([sweep for sweep, _ in points])):
        return None
    metric, columns = points[0][1].metric, min(len(keys), MOST_COLUMNS)
    rows = -(-len(keys) // columns)
    figure = Figure(figsize=(max(4.2 * columns, 6), 3.6 * rows), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    scale = figures.ValueAxis(metric, [(s.median, s.median_low, s.median_high) for _, s in points])
    handles: dict[str, Any] = {}
    for key, panel in zip(keys, panels, strict=False):
        lines = defaultdict(list)
        for sweep, s in points:
            if key in sweep["values"]:
                others = "".join(f", {name}={value}" for name, value in sweep["values"].items() if name != key)
                lines[sweep["family"] + others].append((cell(sweep["values"][key]), s))
        values = [value for line in lines.values() for value, _ in line]
        numeric = all(type(value) in (int, float) for value in values)
        for label, line in lines.items():
            line = sorted(line, key=lambda point: point[0]) if numeric else line
            x = [value if numeric else figures.text(str(value)) for value, _ in line]
            median, low, high = scale.place(np.transpose([(s.median, s.median_low, s.median_high) for _, s in line]))
            look = figures.style([*handles, label].index(label))
            (handles[label],) = panel.plot(x, median, marker="o", **look)
            panel.vlines(x, low, high, color=look["color"], alpha=0.6)
        for s in (s for sweep, s in points if not sweep["values"]):
            look = figures.style([*handles, s.agent].index(s.agent))
            median, low, high = scale.place(np.array([s.median, s.median_low, s.median_high]))
            handles[s.agent] = panel.axhline(median, linewidth=1.2, **look)
            if s.runs > 1:
                panel.axhspan(low, high, color=look["color"], alpha=0.12, linewidth=0)
        if numeric and 0 < 10 * min(values) <= max(values):
            panel.set_xscale("log")
        panel.set_xlabel(figures.text(key))
        scale.draw(panel)
    for panel in panels[len(keys) :]:
        panel.set_visible(False)
    figure.suptitle(figures.text(title))
    figures.legend(figure, list(handles.values()), list(handles), "median and 95% interval")
    return figure
