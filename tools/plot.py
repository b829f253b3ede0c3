#!/usr/bin/env python3
"""Draws a figure of the manual from a CSV file. Needs matplotlib.

tools/plot.py models docs/models.csv docs/models.svg

./dev bench --xnnpack=PATH --types=f16,f32,qd8_f32_qc8w --sweep=2048x2048 --csv=sweep.csv
tools/plot.py sweep sweep.csv docs/sweep.svg
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

Row = dict[str, str]

COLUMNS = {
    "models": {"way", "model", "peer", "ratio"},
    "sweep": {"type", "group", "m", "n", "k", "mode", "library", "seconds"},
}
# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLORS = ["#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"]
LIBRARIES = {
    "tilepack": "Tilepack",
    "xnnpack": "XNNPACK",
    "qdu8": "XNNPACK, internal qdu8",
    "onednn": "oneDNN",
    "openblas": "OpenBLAS",
    "mkl": "MKL",
}
STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.fonttype": "none",  # Text stays text, which keeps the file small.
    "svg.hashsalt": "tilepack",  # The same data gives the same file.
}


def read_rows(path: Path, columns: set[str]) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        if missing := columns - set(reader.fieldnames or []):
            raise ValueError(f"{path} lacks the columns {', '.join(sorted(missing))}")
        return list(reader)


def grouped(rows: list[Row], column: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def draw_models(rows: list[Row]) -> Figure:
    """A panel for each way of using Tilepack, with a bar for each model."""
    ways = grouped(rows, "way")
    figure = Figure(figsize=(8, 0.8 + 0.26 * len(rows) + 0.3 * len(ways)), layout="constrained")
    heights = [len(of_way) for of_way in ways.values()]
    panels = figure.subplots(len(ways), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, color, (way, of_way) in zip(panels, COLORS, ways.items(), strict=False):
        ratios = [float(row["ratio"]) for row in of_way]
        bars = axes.barh([row["model"] for row in of_way], ratios, color=color)
        labels = [f"{x:.1f} over {row['peer']}" for x, row in zip(ratios, of_way, strict=True)]
        axes.bar_label(bars, labels, padding=3, bbox={"color": "white", "pad": 0})
        axes.axvline(1, color="#555555", linewidth=0.8, linestyle="--")
        axes.set_title(way, loc="left", fontsize=9, fontweight="bold")
        axes.tick_params(axis="y", length=0)
        axes.margins(x=0.3)
        axes.invert_yaxis()
    panels[-1].set_xlabel("Speed over the fastest peer that was timed (dashed: equal)")
    return figure


def draw_sweep(rows: list[Row]) -> Figure:
    """Time against batch size, with a panel for each type."""
    types = grouped([row for row in rows if row["group"] == "sweep"], "type")
    if not types:
        raise ValueError("there is no sweep; measure one with --sweep")
    libraries = list(grouped(rows, "library"))

    figure = Figure(figsize=(max(5, 3 * len(types)), 3), layout="constrained")
    lines = {}
    for panel, (name, of_type) in enumerate(types.items(), start=1):
        axes = figure.add_subplot(1, len(types), panel)
        for library, points in grouped(of_type, "library").items():
            (lines[LIBRARIES.get(library, library)],) = axes.plot(
                [int(point["m"]) for point in points],
                [1e6 * float(point["seconds"]) for point in points],
                color=COLORS[libraries.index(library) % len(COLORS)],
            )
        first = of_type[0]
        axes.set_title(f"{name}, N={first['n']} K={first['k']}, {first['mode']}", fontsize=9)
        axes.set(xlabel="Batch", xticks=[1, 16, 32, 48, 64], ylim=(0, None))
    figure.axes[0].set_ylabel("Microseconds per call")
    figure.legend(list(lines.values()), list(lines), loc="outside upper center", ncols=len(lines))
    return figure


def main() -> None:
    figures = {"models": draw_models, "sweep": draw_sweep}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figure", choices=figures)
    parser.add_argument("csv", type=Path)
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    arguments = parser.parse_args()
    try:
        rows = read_rows(arguments.csv, COLUMNS[arguments.figure])
        with matplotlib.rc_context(STYLE):
            figure = figures[arguments.figure](rows)
            figure.savefig(arguments.output, dpi=150, metadata={"Date": None})
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
