"""The rows that set Geminga beside a peer. Each side first tries its settings, and keeps the fastest."""

from collections.abc import Iterator

from .geminga import Geminga
from .iggy import Iggy, Load, rate
from .jetstream import JetStream
from .results import Figures, Line, alternate, best

AMOUNT = 2 << 30
SHAPES = ["--producers 1", "--producers 2 --partitions 2", "--producers 4 --partitions 4"]


def publishing(geminga: Geminga, flags: str) -> Figures:
    return {"rate": geminga.bench(f"--consumers 0 {flags}")["publish"]["messages_per_s"]}


def publish(geminga: Geminga, iggy: Iggy, rounds: int, size: int) -> Iterator[Line]:
    def theirs(load: Load) -> Figures:
        with iggy.server() as server:
            return {"rate": rate(server.bench("producer", load, size, AMOUNT // size))}

    batch = 1000 if size >= 1024 else 10_000
    loads = [Load(4, batch), Load(8, batch), Load(16, batch), Load(32, batch), Load(64, batch)]
    trials = {
        "Geminga": best("Geminga", SHAPES, lambda shape: publishing(geminga, f"--size {size} {shape}")),
        "Iggy": best("Iggy", loads, theirs),
    }
    ours, peer = alternate(rounds, trials).values()
    work, bound = ("Publish 1 KiB", 1.5) if size == 1024 else (f"Publish {size} B", 1.2)
    yield Line(work, "/s", ours["rate"], True, bound, ("Iggy", peer["rate"]))


def one_at_a_time(geminga: Geminga, iggy: Iggy, rounds: int) -> Iterator[Line]:
    messages = 10_000

    def ours(threads: str) -> Figures:
        with geminga.node(threads) as node:
            report = node.bench(
                f"--one-at-a-time --consumers 0 --messages {messages} --duration 1m {threads}"
            )
        return {"rate": report["publish"]["messages_per_s"], **report["publish"]["latency_ms"]}

    def theirs(load: Load) -> Figures:
        with iggy.server() as server:
            [client] = server.bench("producer", load, 1024, messages)
        return {"rate": rate([client]), "p50": client["p50_latency_ms"], "p99": client["p99_latency_ms"]}

    trials = {
        "Geminga": best("Geminga", ["", "--threads 1"], ours),
        "Iggy": best("Iggy", [Load(1, 1), Load(1, 1, nodelay=True)], theirs),
    }
    here, peer = alternate(rounds, trials).values()
    for key in ("p50", "p99"):
        yield Line(f"One publish at a time, {key}", " ms", here[key], False, 0.7, ("Iggy", peer[key]))


def backlog(geminga: Geminga, iggy: Iggy, rounds: int) -> Iterator[Line]:
    def ours(shape: str) -> Figures:
        return {"rate": geminga.bench(f"--backlog {shape}")["consume"]["messages_per_s"]}

    def theirs(load: Load) -> Figures:
        with iggy.server() as server:
            server.bench("producer", load, 1024, AMOUNT // 1024)
            return {"rate": rate(server.bench("consumer", load, 1024, AMOUNT // 1024))}

    shapes = [
        "--partitions 1",
        "--partitions 4",
        "--partitions 4 --consumers 2",
        "--partitions 8 --consumers 4",
    ]
    loads = [Load(1, 1000), Load(2, 500), Load(2, 1000), Load(4, 1000)]
    trials = {"Geminga": best("Geminga", shapes, ours), "Iggy": best("Iggy", loads, theirs)}
    here, peer = alternate(rounds, trials).values()
    yield Line("Read and ack a backlog", "/s", here["rate"], True, 1, ("Iggy", peer["rate"]))


def three_copies(geminga: Geminga, jetstream: JetStream, rounds: int) -> Iterator[Line]:
    def ours() -> Figures:
        with geminga.cluster() as node:
            report = node.bench("--consumers 0 --replicas 3 --ack-quorum 2 --amount 1GiB")
        return {"rate": report["publish"]["messages_per_s"]}

    def theirs(in_flight: int) -> Figures:
        with jetstream.stream() as connection:
            return {"rate": connection.publish(1024, in_flight, 5)}

    trials = {"Geminga": ours, "JetStream": best("JetStream", [1000, 4000, 16_000], theirs)}
    here, peer = alternate(rounds, trials).values()
    yield Line("Publish with three copies", "/s", here["rate"], True, 5, ("JetStream", peer["rate"]))
