#!/usr/bin/env python3
"""Draws a figure from the CSV of `./dev bench`. Needs matplotlib.

./dev bench --xnnpack=PATH --csv=all.csv
tools/plot.py headline all.csv docs/headline.svg

./dev bench --xnnpack=PATH --types=f16,f32,qd8_f32_qc8w --sweep=2048x2048 --csv=sweep.csv
tools/plot.py sweep sweep.csv docs/sweep.svg
"""

import argparse
import csv
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

Row = dict[str, str]

COLUMNS = {"type", "group", "heads", "m", "n", "k", "transposed", "mode", "library", "seconds"}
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


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        if missing := COLUMNS - set(reader.fieldnames or []):
            raise ValueError(f"{path} lacks the columns {', '.join(sorted(missing))}")
        return list(reader)


def grouped(rows: list[Row], column: str) -> dict[str, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[column]].append(row)
    return groups


def speedups(rows: list[Row]) -> list[float]:
    """Our speed over XNNPACK's on each case that both ran."""
    seconds: dict[tuple[str, ...], dict[str, float]] = defaultdict(dict)
    for row in rows:
        case = tuple(row[column] for column in ("heads", "m", "n", "k", "transposed", "mode"))
        seconds[case][row["library"]] = float(row["seconds"])
    return [
        times["xnnpack"] / times["tilepack"]
        for times in seconds.values()
        if "xnnpack" in times and "tilepack" in times
    ]


def draw_headline(rows: list[Row]) -> Figure:
    """A cluster of bars for each type, with a bar for each group."""
    bars = {
        (name, group): geometric_mean(ratios)
        for name, of_type in grouped(rows, "type").items()
        for group, of_group in grouped(of_type, "group").items()
        if (ratios := speedups(of_group))
    }
    if not bars:
        raise ValueError("no case was measured beside XNNPACK")
    groups = list(dict.fromkeys(group for _, group in bars))
    names = list(dict.fromkeys(name for name, _ in bars))

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.add_subplot()
    positions = {bar: i + 1.2 * names.index(bar[0]) for i, bar in enumerate(bars)}
    for index, group in enumerate(groups):
        members = [bar for bar in bars if bar[1] == group]
        drawn = axes.bar(
            [positions[bar] for bar in members],
            [bars[bar] for bar in members],
            width=0.92,
            color=COLORS[index % len(COLORS)],
            label=group,
        )
        axes.bar_label(drawn, fmt="%.1f", fontsize=7, padding=1)
    clusters = [[positions[bar] for bar in bars if bar[0] == name] for name in names]
    labels = [name.replace("_", "\n", 1) if len(name) > 8 else name for name in names]
    axes.set_xticks([(cluster[0] + cluster[-1]) / 2 for cluster in clusters], labels)
    axes.tick_params(axis="x", length=0)
    axes.axhline(1, color="#555555", linewidth=0.8, linestyle="--")
    axes.set_ylabel("Speed over XNNPACK (dashed: equal)")
    axes.margins(x=0.01, y=0.08)
    figure.legend(loc="outside upper center", ncols=len(groups))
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
    figures = {"headline": draw_headline, "sweep": draw_sweep}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figure", choices=figures)
    parser.add_argument("csv", type=Path)
    parser.add_argument("output", type=Path, help="an .svg or .png file")
    parser.add_argument("--groups", help="draw only these groups, such as decode,batch,prefill")
    arguments = parser.parse_args()
    try:
        rows = read_rows(arguments.csv)
        if arguments.groups:
            rows = [row for row in rows if row["group"] in arguments.groups.split(",")]
        with matplotlib.rc_context(STYLE):
            figure = figures[arguments.figure](rows)
            figure.savefig(arguments.output, dpi=150, metadata={"Date": None})
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
