"""Rounds that alternate, their medians, and the lines of the table."""

import math
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

Setting = TypeVar("Setting")
Figures = dict[str, float]
Series = dict[str, list[float]]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def fastest(name: str, settings: Sequence[Setting], trial: Callable[[Setting], Figures]) -> Setting:
    """The setting under which the trial's `rate` is highest in one run of each."""
    rates = [trial(setting)["rate"] for setting in settings]
    for setting, rate in zip(settings, rates, strict=True):
        note(f"  {name} tries {setting}: {number(rate)}/s")
    return settings[rates.index(max(rates))]


def best(
    name: str, settings: Sequence[Setting], trial: Callable[[Setting], Figures]
) -> Callable[[], Figures]:
    """The trial with its fastest setting."""
    return partial(trial, fastest(name, settings, trial))


def alternate(rounds: int, trials: Mapping[str, Callable[[], Figures]]) -> dict[str, Series]:
    """Each figure of each trial in each round. Every other round goes backwards."""
    series: dict[str, Series] = {name: {} for name in trials}
    for index in range(rounds):
        for name in list(trials)[:: -1 if index % 2 else 1]:
            figures = trials[name]()
            note(f"  {name}: " + ", ".join(f"{key} {number(value)}" for key, value in figures.items()))
            for key, value in figures.items():
                series[name].setdefault(key, []).append(value)
    return series


def number(value: float) -> str:
    if math.isinf(value):
        return "∞"
    if value >= 1e6:
        return f"{value / 1e6:.2f} M"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def cell(values: Sequence[float], unit: str) -> str:
    spread = f" ({number(min(values))} to {number(max(values))})" if min(values) < max(values) else ""
    return f"{number(statistics.median(values))}{unit}{spread}"


@dataclass
class Line:
    """A figure, or with a yardstick the ratio of their medians, and any bound that it is held to."""

    work: str
    unit: str
    values: Sequence[float]
    at_least: bool
    bound: float | None
    yardstick: tuple[str, Sequence[float]] | None = None

    HEAD = "| Work | Geminga | Beside | Ratio | Target | Met |\n|---|---|---|---|---|---|"

    def __str__(self) -> str:
        figure, beside, ratio, unit = statistics.median(self.values), "", "", self.unit
        if self.yardstick:
            name, values = self.yardstick
            figure /= statistics.median(values)
            beside, ratio, unit = f"{name}: {cell(values, unit)}", f"{figure:.2f}×", "×"
        target, met = "", ""
        if self.bound is not None:
            target = f"{'≥' if self.at_least else '≤'} {number(self.bound)}{unit}"
            met = "yes" if (figure >= self.bound if self.at_least else figure <= self.bound) else "**no**"
        return f"| {self.work} | {cell(self.values, self.unit)} | {beside} | {ratio} | {target} | {met} |"
