"""The rows that set one of Geminga's paths or shapes of load beside another."""

import os
import time
from collections.abc import Callable, Iterator
from functools import partial

from . import clients
from .geminga import Geminga, Node
from .peers import AMOUNT, publishing
from .processes import cpu_seconds, run, scratch
from .results import Figures, Line, alternate


def regions(geminga: Geminga, rounds: int) -> Iterator[Line]:
    def across() -> Figures:
        line = "dev --regions us,eu --memory-budget 1GiB"
        with scratch(geminga.parent) as directory, geminga.start(directory, line, regions=2) as [near, far]:
            return {
                "rate": near.bench(f"--consume-url {far.addresses['native']}")["consume"]["messages_per_s"]
            }

    two, one = alternate(rounds, {"two": across, "one": partial(publishing, geminga, "")}).values()
    yield Line(
        "Publish in one region, consume in another", "/s", two["rate"], True, 0.4, ("one node", one["rate"])
    )


def file(geminga: Geminga, rounds: int) -> Iterator[Line]:
    messages = AMOUNT // 1024
    with scratch(geminga.parent) as directory:
        path, unbroken = directory / "lines", bytes.maketrans(b"\r\n", b"rn")
        with path.open("wb") as lines:
            lines.write(b"x" * 1024 + b"\n")
            lines.writelines(os.urandom(1024).translate(unbroken) + b"\n" for _ in range(messages - 1))
        os.sync()

        def produce() -> Figures:
            with geminga.node() as node:
                began = time.monotonic()
                run(node.command("produce lines --file", path))
                return {"rate": messages / (time.monotonic() - began)}

        ours, bench = alternate(
            rounds, {"produce": produce, "bench": partial(publishing, geminga, "")}
        ).values()
    yield Line("`geminga produce --file`", "/s", ours["rate"], True, 0.7, ("`bench`", bench["rate"]))


def gateways(geminga: Geminga, rounds: int) -> Iterator[Line]:
    messages = 1 << 20

    def cost(work: Callable[[Node], object]) -> Figures:
        with geminga.node() as node:
            before = cpu_seconds(node.pid)
            work(node)
            return {"cpu": (cpu_seconds(node.pid) - before) / (messages * 1024 / 1e9)}

    batches = f"--batch-size {clients.BATCH_BYTES} --linger {clients.LINGER_MS}ms"
    works: dict[str, Callable[[Node], object]] = {
        "native": lambda node: node.bench(f"--backlog --messages {messages} {batches}"),
        "Kafka": lambda node: clients.by_kafka(node.addresses["kafka"], 1024, messages),
        "Pulsar": lambda node: clients.by_pulsar(node.addresses["pulsar"], 1024, messages),
    }
    costs = alternate(rounds, {name: partial(cost, work) for name, work in works.items()})
    for name in ("Kafka", "Pulsar"):
        work = f"Server CPU for a GB in and out, {name}"
        yield Line(work, " s", costs[name]["cpu"], False, 1.3, ("native", costs["native"]["cpu"]))


def unbatched(geminga: Geminga, rounds: int) -> Iterator[Line]:
    def trial() -> Figures:
        # A little over the target, since the time to deliver the last message counts too.
        load = "--rate 111000 --size 128 --batch-messages 1 --producers 500 --consumers 20 --keys 10000"
        consumed = geminga.bench(f"{load} --duration 20s")["consume"]
        return {"rate": consumed["messages_per_s"], "p99": consumed["latency_ms"]["p99"]}

    [series] = alternate(rounds, {"Geminga": trial}).values()
    yield Line("500 unbatched producers, 20 Key_Shared consumers", "/s", series["rate"], True, 110_000)
    yield Line("The same, end-to-end p99", " ms", series["p99"], False, 100)


def partitions(geminga: Geminga, rounds: int) -> Iterator[Line]:
    # The long linger makes every batch a full one.
    flags = "--batch-size 64KiB --linger 1s --partitions"
    many, few = alternate(
        rounds, {n: partial(publishing, geminga, f"{flags} {n}") for n in ("1000", "4")}
    ).values()
    yield Line("1,000 partitions, in batches of 64 KiB", "/s", many["rate"], True, 0.8, ("4", few["rate"]))
