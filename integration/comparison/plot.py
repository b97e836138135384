"""Latency against throughput, as a picture."""

import statistics
from functools import partial
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .geminga import Geminga
from .results import Figures, alternate

RATES = [1000, 50_000, 100_000, *range(200_000, 3_000_001, 200_000)]
CURVES = {"publish": "Confirmed", "consume": "Received"}


def draw(geminga: Geminga, rounds: int, path: Path) -> None:
    def trial(rate: int) -> Figures:
        report = geminga.bench(f"--rate {rate} --duration 3s --amount 16GiB")
        latencies = {
            f"{flow} {at}": report[flow]["latency_ms"][at] for flow in CURVES for at in ("p50", "p99")
        }
        return {"rate": report["publish"]["messages_per_s"], **latencies}

    points = []
    for rate in RATES:
        [point] = alternate(rounds, {str(rate): partial(trial, rate)}).values()
        points.append(point)
        # From here on, latency says only how long the run was.
        if statistics.median(point["rate"]) < 0.95 * rate:
            break
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    rates = [statistics.median(point["rate"]) / 1000 for point in points]
    for color, (flow, label) in enumerate(CURVES.items()):
        for at, style in [("p50", "o-"), ("p99", "o--")]:
            latencies = [statistics.median(point[f"{flow} {at}"]) for point in points]
            axes.plot(rates, latencies, style, color=f"C{color}", markersize=4, label=f"{label}, {at}")
    axes.set(xlabel="Thousands of 1 KiB messages a second", ylabel="Milliseconds", yscale="log")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "geminga"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
