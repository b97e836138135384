"""The rows about transactions, beside Apache Kafka. `Publishing.java` is the client of both."""

import os
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from .geminga import Geminga
from .kafka import Kafka, Program, warm
from .results import Figures, Line, alternate, fastest

PRODUCERS = [1, 16]
# Kafka refuses a transaction while it writes the last one's markers, and the client then sleeps for
# `retry.backoff.ms`, or 20 ms if that is less. At the default of 100, little but that sleep is measured.
BACKOFFS_MS = [0, 1, 100]
TRIAL_SECONDS, SMALL_SECONDS, BULK_SECONDS = 1, 5, 2


@dataclass
class Client:
    program: Program
    address: str

    def publish(self, work: str, seconds: float, producers: int = 1, backoff_ms: int = 1) -> Figures:
        # What Kafka has left in the page cache would otherwise be written during the next run.
        os.sync()
        return self.program.ask(f"{self.address} {work} {producers} {round(seconds * 1000)} {backoff_ms}")

    def do_all_work(self) -> float:
        runs = [self.publish("small", 2, producers) for producers in PRODUCERS]
        runs += [self.publish(work, 0.5) for work in ("plain", "periodic")]
        return sum(run["seconds"] for run in runs)

    def small(self, producers: int) -> Figures:
        def trial(backoff_ms: int, seconds: float = TRIAL_SECONDS) -> Figures:
            return self.publish("small", seconds, producers, backoff_ms)

        return trial(fastest(f"with {producers}, retry.backoff.ms", BACKOFFS_MS, trial), SMALL_SECONDS)


def measure(client: Client, jvms: Sequence[int]) -> Figures:
    warm(jvms, client.do_all_work)
    figures: Figures = {}
    for producers in PRODUCERS:
        run = client.small(producers)
        figures |= {
            f"{key} of {producers}": run[key]
            for key in ("rate", "commit p50", "commit p99", "whole p50", "whole p99")
        }
    rates: dict[str, list[float]] = {"plain": [], "periodic": []}
    # In this order a steady drift of the machine's speed favours neither.
    for work in ("plain", "periodic", "periodic", "plain"):
        rates[work].append(client.publish(work, BULK_SECONDS)["rate"])
    figures |= {work: statistics.mean(values) for work, values in rates.items()}
    return figures | {"kept": 100 * figures["periodic"] / figures["plain"]}


def transactions(geminga: Geminga, kafka: Kafka, rounds: int) -> Iterator[Line]:
    def ours(program: Program) -> Figures:
        with geminga.node() as node:
            return measure(Client(program, node.addresses["kafka"]), [program.process.pid])

    def theirs(program: Program) -> Figures:
        with kafka.broker() as broker:
            return measure(Client(program, broker.address), [program.process.pid, broker.pid])

    with kafka.program("Publishing") as program:
        trials = {"Kafka": partial(theirs, program), "Geminga": partial(ours, program)}
        peer, here = alternate(rounds, trials).values()

    def beside(work: str, unit: str, key: str, at_least: bool, bound: float | None) -> Line:
        return Line(work, unit, here[key], at_least, bound, ("Kafka", peer[key]))

    for producers in PRODUCERS:
        who = "one producer" if producers == 1 else f"{producers} producers"
        yield beside(f"Transactions of ten messages, {who}", "/s", f"rate of {producers}", True, 1)
        yield beside("The same: commit p99", " ms", f"commit p99 of {producers}", False, 1)
        yield beside("The same: p99 of a whole transaction", " ms", f"whole p99 of {producers}", False, None)
    yield beside("Plain idempotent publishing", "/s", "plain", True, None)
    yield Line("With a commit every 100 ms", "/s", here["periodic"], True, 0.9, ("plain", here["plain"]))
    yield beside("The same, as a share of plain publishing", "%", "kept", True, None)
