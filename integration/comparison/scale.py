"""The rows about what a node holds: many topics, much data, work in the background, or nothing."""

import statistics
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

from .geminga import Geminga, Node
from .peers import AMOUNT, publishing
from .processes import cpu_seconds, memory_mb, run, scratch, wait_until, words
from .results import Figures, Line, alternate, note

FILL = "--consumers 0 --duration 1h"


def topics(geminga: Geminga, rounds: int) -> Iterator[Line]:
    busy = "--topic t --topics 100 --consumers 0"
    with scratch(geminga.parent) as directory:
        with geminga.start(directory) as [node]:
            began = time.monotonic()
            node.bench(f"{busy} --idle-topics 99900 --messages 100")
            note(f"  the topics took {time.monotonic() - began:.0f} s to make and fill")
            with ThreadPoolExecutor() as pool:
                load = pool.submit(node.bench, f"{busy} --rate 10000 --duration 2m")
                wait_until("the idle topics unload", lambda: node.metric("actors", '"partition"') <= 100, 85)
                writes = metadata_writes(node, 31)
                load.result()
            memory = memory_mb(node.pid, "VmHWM")

        def restart() -> Figures:
            with geminga.start(directory) as [node]:
                began = time.monotonic()
                node.bench(f"{busy} --rate 100000 --messages 100")
                return {"seconds": node.start_seconds + time.monotonic() - began}

        [restarts] = alternate(rounds, {"restart": restart}).values()
    yield Line("100,000 topics, 100 busy: peak memory", " MB", [memory], False, 1000)
    yield Line(
        "The same: from a start after `kill -9` until all 100 confirm", " s", restarts["seconds"], False, 5
    )
    yield Line("The same: metadata writes in 31 s", "", [writes], False, 0)


def metadata_writes(node: Node, seconds: int) -> int:
    """In how many seconds the store's file changed."""
    times = set()
    for _ in range(seconds + 1):
        times.add((node.directory / "metadata.redb").stat().st_mtime_ns)
        time.sleep(1)
    return len(times) - 1


def enough(what: str, done_bytes: float) -> float:
    if done_bytes < AMOUNT / 8:
        raise RuntimeError(f"only {done_bytes / 1e6:.0f} MB were {what} during the load, which shows nothing")
    return done_bytes


def background(geminga: Geminga, rounds: int) -> Iterator[Line]:
    peak = statistics.median(alternate(rounds, {"peak": partial(publishing, geminga, "")})["peak"]["rate"])
    load = f"--consumers 0 --rate {peak // 2:.0f} --duration 5s --amount 16GiB --topic load"

    def p99(node: Node) -> Figures:
        return {"p99": node.bench(load)["publish"]["latency_ms"]["p99"]}

    def fill(node: Node) -> None:
        """Two topics that share segments, so that deleting the larger leaves those sparse."""
        with ThreadPoolExecutor() as pool:
            flags = [
                "--topic large --rate 400000 --amount 2GiB",
                "--topic small --rate 50000 --amount 256MiB",
            ]
            list(pool.map(lambda each: node.bench(f"{FILL} {each}"), flags))

    def alone() -> Figures:
        with geminga.node() as node:
            fill(node)
            return p99(node)

    def read_until(node: Node, over: Event) -> None:
        while not over.is_set():
            command = node.command(
                f"consume large -s s{time.time_ns()} --from earliest --count {AMOUNT // 1024}"
            )
            subprocess.run(words(command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)

    def reading() -> Figures:
        with geminga.node() as node, ThreadPoolExecutor() as pool:
            fill(node)
            over, began = Event(), time.monotonic()
            reader = pool.submit(read_until, node, over)
            try:
                figures = p99(node)
                read = enough("read", node.metric("bytes_out_total")) / 1e6 / (time.monotonic() - began)
            finally:
                over.set()
            reader.result()
            return {**figures, "read MB/s": read}

    def reclaiming() -> Figures:
        with geminga.node() as node, ThreadPoolExecutor() as pool:
            fill(node)
            before = node.metric("storage_used_bytes") - node.metric("bytes_in_total")
            publishing = pool.submit(p99, node)
            time.sleep(0.5)
            run(node.command("topic delete large"))
            figures = publishing.result()
            freed = before - node.metric("storage_used_bytes") + node.metric("bytes_in_total")
            return {**figures, "freed MB": enough("freed", freed) / 1e6}

    series = alternate(rounds, {"alone": alone, "reading": reading, "reclaiming": reclaiming})
    for name, beside in [("reading", "a reader catching up"), ("reclaiming", "reclaiming")]:
        work = f"Publish p99 at half of peak, beside {beside}"
        yield Line(work, " ms", series[name]["p99"], False, 2, ("alone", series["alone"]["p99"]))


def stored(geminga: Geminga, rounds: int) -> Iterator[Line]:
    def trial(gib: int) -> Figures:
        with scratch(geminga.parent) as directory:
            with geminga.start(directory) as [node]:
                node.bench(f"{FILL} --topic t --amount {gib}GiB")
                memory = memory_mb(node.pid, "VmHWM")
            with geminga.start(directory) as [node]:
                began = time.monotonic()
                node.bench(f"{FILL} --topic t --messages 1")
                return {"memory": memory, "seconds": node.start_seconds + time.monotonic() - began}

    much, little = alternate(rounds, {f"{gib} GiB": partial(trial, gib) for gib in (20, 2)}).values()
    yield Line("20 GiB stored: peak memory", " MB", much["memory"], False, 1.1, ("2 GiB", little["memory"]))
    work = "The same: from a start after `kill -9` to a confirmation"
    yield Line(work, " s", much["seconds"], False, 2, ("2 GiB", little["seconds"]))


def idle(geminga: Geminga, rounds: int) -> Iterator[Line]:
    def trial() -> Figures:
        with geminga.node() as node:
            before, seconds = cpu_seconds(node.pid), 15
            time.sleep(seconds)
            return {
                "memory": memory_mb(node.pid, "VmRSS"),
                "cpu": 100 * (cpu_seconds(node.pid) - before) / seconds,
            }

    [series] = alternate(rounds, {"idle": trial}).values()
    yield Line("An idle node: memory", " MB", series["memory"], False, 50)
    yield Line("An idle node: share of a core", "%", series["cpu"], False, 1)
