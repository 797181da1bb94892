"""Line and bar charts, as SVG."""

from __future__ import annotations

from collections.abc import Callable
from io import StringIO
from typing import Any

import matplotlib as mpl
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE: Any = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "kgrctl"}
LONGEST = 40  # letters of a name in a legend


def lines(
    table: pl.DataFrame, x: str, y: str, by: str, title: str = "", diagonal: bool = False
) -> str:
    """A line for each value of the column `by`. `diagonal` adds y = x."""

    def plot(axes: Axes) -> dict[str, Any]:
        if diagonal:
            axes.plot([0, 1], [0, 1], ":", color="grey")
        groups = table.sort(x, maintain_order=True).partition_by(by, as_dict=True)
        order = table[by].unique(maintain_order=True)
        return {name: axes.plot(groups[name,][x], groups[name,][y], ".-")[0] for name in order}

    return _chart(plot, x, y, title)


def bars(wide: pl.DataFrame, series: list[str], y: str) -> str:
    """A group of bars for each row, labelled by the first column."""

    def plot(axes: Axes) -> dict[str, Any]:
        place, width = np.arange(len(wide)), 0.8 / len(series)
        axes.set_xticks(place + 0.4 - width / 2, wide.to_series().to_list(), fontsize=8)
        return {
            name: axes.bar(place + i * width, wide[name].fill_null(0), width)
            for i, name in enumerate(series)
        }

    return _chart(plot, wide.columns[0], y, "")


def _chart(plot: Callable[[Axes], dict[str, Any]], x: str, y: str, title: str) -> str:
    with mpl.rc_context(STYLE):
        figure, text = Figure((5.4, 3.3)), StringIO()
        axes = figure.subplots()
        drawn = plot(axes)
        axes.set(xlabel=x, ylabel=y, title=title, axisbelow=True)
        axes.grid(alpha=0.3)
        axes.spines[["top", "right"]].set_visible(False)
        names = [name if len(name) <= LONGEST else f"{name[: LONGEST - 1]}…" for name in drawn]
        axes.legend(drawn.values(), names, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        figure.savefig(text, format="svg", bbox_inches="tight", metadata={"Date": None})
    return text.getvalue()
