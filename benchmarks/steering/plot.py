"""Draw what spare capacity and spreading buy and cost, from the replay's JSON on standard input."""

import argparse
import json
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.steering.policies import SPARE_GPUS

_LINES = {
    "best pool first": {0: "nodekeeper", **{gpus: f"spare-{gpus}" for gpus in SPARE_GPUS}},
    "spread over pools": {0: "spread", **{gpus: f"spare-{gpus}-spread" for gpus in SPARE_GPUS}},
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steering.plot", description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    rows = {(row["fleet"], row["family"], row["policy"]): row for row in json.load(sys.stdin)}
    fleets, families = ([*dict.fromkeys(key[part] for key in rows)] for part in (0, 1))
    figure = Figure(figsize=(3.4 * len(families), 2.9 * len(fleets)), layout="constrained")
    grid = figure.subplots(len(fleets), len(families), sharex=True, sharey=True, squeeze=False)
    for fleet, line_of_axes in zip(fleets, grid, strict=True):
        for family, axes in zip(families, line_of_axes, strict=True):
            for (label, policies), marker, rise in zip(_LINES.items(), "os", (5, -12), strict=True):
                found = {gpus: row for gpus, policy in policies.items() if (row := rows.get((fleet, family, policy)))}
                points = {gpus: (row["cost"], row["unserved"]) for gpus, row in found.items()}
                (line,) = axes.plot(*zip(*points.values(), strict=True), marker=marker, markersize=4, label=label)
                for gpus, point in points.items():
                    axes.annotate(gpus, point, (1, rise), textcoords="offset points", size=8, color=line.get_color())
            axes.axhline(0.001, color="grey", linestyle=":")
            if staying := rows.get((fleet, family, "no-return")):
                axes.plot(staying["cost"], staying["unserved"], "k*", label="no return to spot")
            axes.set(title=f"{family}, {fleet}", ylim=(0, 1.15 * max(row["unserved"] for row in rows.values())))
            axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    grid[0][0].legend(title="Numbers are spare GPUs", fontsize=8, title_fontsize=8)
    figure.supxlabel("Cost of a served GPU, over the floor")
    figure.supylabel("GPU time unserved")
    figure.savefig(output, dpi=90)


if __name__ == "__main__":
    main()
