"""One KRaft node of Apache Kafka as it comes, which does not sync, and Java programs that use its client."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .processes import HOST, Word, free_ports, is_listening, run, scratch, started, wait_until
from .results import Figures, note

HOME = Path(__file__).parent
# Those of Kafka's own `kafka-server-start.sh`.
BROKER_FLAGS = [
    *("-Xms1G", "-Xmx1G", "-server", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"),
    *("-XX:InitiatingHeapOccupancyPercent=35", "-XX:+ExplicitGCInvokesConcurrent", "-XX:MaxInlineLevel=15"),
]
# Only what a single node needs. All else is at Kafka's default.
SETTINGS = """
process.roles=broker,controller
node.id=1
listeners=PLAINTEXT://{host}:{port},CONTROLLER://{host}:{controller}
controller.listener.names=CONTROLLER
controller.quorum.voters=1@{host}:{controller}
log.dirs={directory}/data
offsets.topic.replication.factor=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
"""
CLUSTER_ID = "Y29tcGFyaXNvbi1rYWZrYQ"
SETTLED_SHARE = 0.1
WARMING_SECONDS_MAX = 600


@dataclass
class Broker:
    address: str
    pid: int


@dataclass
class Program:
    """A Java program that stays, and so stays warm. It answers each line of its input with a line of JSON."""

    process: subprocess.Popen[str]

    def ask(self, line: str) -> Figures:
        assert self.process.stdin and self.process.stdout
        print(line, file=self.process.stdin, flush=True)
        if not (answer := self.process.stdout.readline()):
            raise RuntimeError(f"the Java program ended at: {line}")
        return {name: float(value) for name, value in json.loads(answer).items()}


@dataclass
class Kafka:
    parent: Path

    @cached_property
    def jars(self) -> str:
        return run([HOME.parent / "kafka-jars"]).strip() + "/*"

    @contextmanager
    def broker(self) -> Iterator[Broker]:
        with scratch(self.parent) as directory:
            port, controller = free_ports(2)
            settings = directory / "kafka.properties"
            settings.write_text(
                SETTINGS.format(host=HOST, port=port, controller=controller, directory=directory)
            )
            java: list[Word] = ["java", "-cp", self.jars]
            run(
                [*java, "kafka.tools.StorageTool", "format", "--cluster-id", CLUSTER_ID, "--config", settings]
            )
            with started([*java, *BROKER_FLAGS, "kafka.Kafka", settings], directory) as process:
                wait_until("Kafka listens", lambda: is_listening(port))
                yield Broker(f"{HOST}:{port}", process.pid)

    @contextmanager
    def program(self, name: str) -> Iterator[Program]:
        """Compiles and starts a class whose source is beside this file."""
        with scratch(self.parent) as directory:
            run(["javac", "-proc:none", "-cp", self.jars, "-d", directory, HOME / f"{name}.java"])
            command = ["java", "-Xms1G", "-Xmx1G", "-cp", f"{self.jars}:{directory}", name]
            with started(command, directory, piped=True) as process:
                yield Program(process)


def compiling_seconds(pids: Sequence[int]) -> float:
    """How long the JIT compilers of these JVMs have worked."""
    tables = [run(["jstat", "-J-Duser.language=en", "-compiler", pid]).splitlines() for pid in pids]
    return sum(float(values.split()[names.split().index("Time")]) for names, values in tables)


def warm(pids: Sequence[int], work: Callable[[], float]) -> None:
    """Repeats the work, which returns its seconds, until these JVMs have all but stopped compiling."""
    deadline, before = time.monotonic() + WARMING_SECONDS_MAX, compiling_seconds(pids)
    shares: list[float] = []
    # Compiling comes in bursts, so one quiet pass says little.
    while len(shares) < 2 or max(shares[-2:]) >= SETTLED_SHARE:
        if time.monotonic() > deadline:
            raise TimeoutError(f"the JIT has not settled in {WARMING_SECONDS_MAX} s")
        seconds, after = work(), compiling_seconds(pids)
        shares.append((after - before) / seconds)
        before = after
        note(f"  warming: compilers worked for {shares[-1]:.0%} of the time")
