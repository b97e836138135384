"""The rows about namespaces that have a home, and about a long link, at a round trip of 60 ms."""

import json
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from .distant import NAMESPACE, instance
from .failovers import failovers
from .geminga import Geminga, Node
from .kafka import Kafka
from .processes import run, scratch, wait_until
from .results import Figures, Line, alternate, note

ROUND_TRIP_MS = 60
# The window is the client's default, where the benchmark's own is larger.
PUBLISHING = "--consumers 0 --window 32MiB --duration 3s --topic bench"


@contextmanager
def pair(geminga: Geminga, has_home: bool) -> Iterator[Node]:
    """The first of two regions, linked through a proxy, with a topic that is in both."""
    line = f"dev --regions us,eu --round-trip {ROUND_TRIP_MS}ms --memory-budget 1GiB"
    with scratch(geminga.parent) as directory, geminga.start(directory, line, regions=2) as [near, _]:
        if has_home:
            run(near.command(f"namespace update {NAMESPACE} --home us"))
            describe = near.command(f"namespace describe {NAMESPACE} --json")
            wait_until("eu is in sync", lambda: len(json.loads(run(describe))["home"]["in_sync"]) == 2)
        run(near.command("topic create bench --partitions 1"))
        # These open the link, so that its handshakes are not measured.
        near.bench("--consumers 0 --topic bench --messages 10 --acks regions:2")
        yield near


def costs(geminga: Geminga, rounds: int) -> Iterator[Line]:
    def trial(has_home: bool) -> Figures:
        with pair(geminga, has_home) as near:
            figures = {}
            if has_home:
                figures["p99"] = near.bench(f"{PUBLISHING} --rate 1000")["publish"]["latency_ms"]["p99"]
            published = near.bench(PUBLISHING)["publish"]
            began = time.monotonic()
            run(near.command("geo status bench --wait-for eu"))
            seconds = published["seconds"] + time.monotonic() - began
            return figures | {
                "confirmed": published["messages_per_s"],
                "in both": published["messages"] / seconds,
            }

    home, plain = alternate(
        rounds, {"home": partial(trial, True), "asynchronous": partial(trial, False)}
    ).values()
    yield Line("With a home: publish p99 at 1,000 a second", " ms", home["p99"], False, ROUND_TRIP_MS + 15)
    for work, key in (
        ("With a home: publishing", "confirmed"),
        ("The same, until both regions have it", "in both"),
    ):
        yield Line(work, "/s", home[key], True, 0.8, ("asynchronous", plain[key]))


def long_path(geminga: Geminga, rounds: int) -> Iterator[Line]:
    """A proxy would end each connection, so here the packets are delayed. The time has TCP's slow start."""

    def trial(round_trip_ms: int) -> Figures:
        with instance(geminga, ["us", "eu"], round_trip_ms) as regions:
            regions.run("us", "topic create bench --partitions 1 --regions us,eu")
            regions.run("us", "bench --consumers 0 --topic bench --messages 10 --acks regions:2")
            regions.run("us", "geo pause eu")
            published = json.loads(regions.run("us", f"bench --json {PUBLISHING}"))["publish"]
            began = time.monotonic()
            regions.run("us", "geo resume eu")
            regions.run("us", "geo status bench --wait-for eu --timeout 2m")
            rate = published["mb_per_s"] * published["seconds"] / (time.monotonic() - began)
            buffer = int(run(regions.on("us", "cat", "/proc/sys/net/ipv4/tcp_wmem")).split()[-1])
            return {"rate": rate, "limit": buffer / 1e3 / ROUND_TRIP_MS}

    far, near = alternate(rounds, {"far": partial(trial, ROUND_TRIP_MS), "near": partial(trial, 0)}).values()
    work = "A link ships a backlog over delayed packets"
    yield Line(work, " MB/s", far["rate"], True, 1, ("one send buffer in each round trip", far["limit"]))
    yield Line("The same", " MB/s", far["rate"], True, None, ("no delay", near["rate"]))


def homes(geminga: Geminga, kafka: Kafka, rounds: int) -> Iterator[Line]:
    yield from costs(geminga, rounds)
    if os.geteuid() or not shutil.which("javac"):
        note("  the long path and the failovers are left out: they take root and a JDK")
        return
    yield from long_path(geminga, rounds)
    yield from failovers(geminga, kafka, ROUND_TRIP_MS, rounds)
