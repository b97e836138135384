"""How long each client pauses when its namespace's home is switched, is killed, or drops every packet."""

import math
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from .distant import CLIENTS, NAMESPACE, Instance, instance
from .geminga import Geminga
from .kafka import Kafka
from .processes import Word, run, started, wait_until
from .results import Figures, Line, alternate

SOURCES = Path(__file__).parent.parent / "applications"
REGIONS = ["us", "eu", "ap"]
SEND_EVERY_MS = 50
SETTLING_SECONDS = 2
# A client that has not come back by then is shown as taking ∞.
PATIENCE_SECONDS = 90
APPLICATIONS = {
    "java/producer": "Java producer",
    "java/group": "Java group",
    "java/manual": "Java consumer with no group",
    "java/streams": "Kafka Streams with `exactly_once_v2`",
    "librdkafka/producer": "librdkafka producer",
    "librdkafka/group": "librdkafka group",
    "librdkafka/manual": "librdkafka consumer with no group",
    "kafka-python/producer": "kafka-python producer",
    "kafka-python/group": "kafka-python group",
    "kafka-python/manual": "kafka-python consumer with no group",
    "pulsar/producer": "Pulsar producer",
    "pulsar/key-shared": "Pulsar Key_Shared consumer",
    "geminga/exclusive": "`geminga produce` to `geminga consume`",
}


class Applications:
    """Every client with one kind of settings, on a topic of that name."""

    def __init__(self, regions: Instance, class_path: str, settings: str, home: str) -> None:
        self.settings = settings
        # When each made progress, and when the message of that had been sent.
        self.steps: dict[str, list[tuple[float, float]]] = {name: [] for name in APPLICATIONS}
        self.failures: dict[str, list[str]] = defaultdict(list)
        for topic in (settings, f"{settings}-counts"):
            regions.run(home, f"topic create {topic} --partitions 2")
        java = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Djava.io.tmpdir=. -cp"
        commands: list[list[Word]] = [[*java.split(), class_path, "Applications"]]
        for library in ("librdkafka", "kafka-python", "pulsar", "geminga"):
            commands.append([sys.executable, SOURCES / "applications.py", library])
        hosts = ",".join(regions.addresses[it] for it in REGIONS)
        for command in commands:
            command = regions.on(CLIENTS, *command, settings, settings, hosts, SEND_EVERY_MS)
            running = started(command, regions.directory, {"GEMINGA": str(regions.program)}, piped=True)
            threading.Thread(
                target=self.follow, args=[regions.stack.enter_context(running).stdout], daemon=True
            ).start()

    def follow(self, lines: Iterable[str]) -> None:
        # The stream is closed under this thread at the end.
        with suppress(ValueError):
            for line in lines:
                name, event, _, _, value = line.rstrip().split(" ", 4)
                if event == "failed":
                    self.failures[name].append(value)
                elif self.is_progress(name, event, value):
                    self.steps[name].append((time.time(), int(value.rpartition(":")[2]) / 1000))

    def is_progress(self, name: str, event: str, value: str) -> bool:
        """A group has to commit too, and our producer is seen through our consumer."""
        if name.endswith("/group"):
            return event == "committed"
        return name in self.steps and (name != "geminga/exclusive" or value.startswith("geminga"))

    def caught_up(self, name: str, since: float) -> float | None:
        """When it first got through a message that was sent after that time."""
        return next((at for at, sent in self.steps[name] if sent > since), None)

    def lagging(self, since: float) -> list[str]:
        return [name for name in APPLICATIONS if self.caught_up(name, since) is None]

    def times_to_catch_up(self, since: float) -> Figures:
        return {name: (self.caught_up(name, since) or math.inf) - since for name in APPLICATIONS}

    def longest_pauses(self, since: float) -> Figures:
        def longest(name: str) -> float:
            times = [since, *(at for at, _ in self.steps[name] if at > since), time.time()]
            return max(later - earlier for earlier, later in pairwise(times))

        return {name: longest(name) for name in APPLICATIONS}


class Trials:
    """Faults one after another. No application is restarted."""

    def __init__(self, regions: Instance, class_path: str) -> None:
        self.regions, self.class_path, self.home = regions, class_path, REGIONS[0]
        policies = f"--regions {','.join(REGIONS)} --home {self.home} --deduplication true"
        regions.run(self.home, f"namespace update {NAMESPACE} {policies}")
        self.default = Applications(regions, class_path, "default", self.home)

    def heir(self) -> str:
        """The standby that is in sync, once there is one."""
        wait_until("a standby is in sync", lambda: len(self.regions.home(self.home)["in_sync"]) == 2)
        return next(str(it) for it in self.regions.home(self.home)["in_sync"] if it != self.home)

    def settle(self, *sets: Applications) -> None:
        since = time.time() + SETTLING_SECONDS
        try:
            wait_until(
                "all clients work", lambda: not any(it.lagging(since) for it in sets), PATIENCE_SECONDS
            )
        except TimeoutError as error:
            error.add_note(f"these do not: {[(it.lagging(since), dict(it.failures)) for it in sets]}")
            raise

    def lose_home(self, fault: Callable[[str], None], sets: list[Applications]) -> list[Figures]:
        heir = self.heir()
        self.settle(*sets)
        fault(self.home)
        since, self.home = time.time(), heir
        with suppress(TimeoutError):
            wait_until("all follow", lambda: not any(it.lagging(since) for it in sets), PATIENCE_SECONDS)
        return [it.times_to_catch_up(since) for it in sets]

    def switch(self) -> Figures:
        heir = self.heir()
        self.settle(self.default)
        since = time.time()
        self.regions.run(self.home, f"geo switch {NAMESPACE} --to {heir}")
        self.home = heir
        self.settle(self.default)
        return self.default.longest_pauses(since)


def loss(what: str, sets: list[Applications], times: list[Figures], bound: float | None) -> Iterator[Line]:
    """The servers have taken a write once the first client is through. `bound` is for default settings."""
    first = min(seconds for figures in times for seconds in figures.values())
    yield Line(f"{what}: the servers take writes again", " s", [first], False, 8)
    for name, title in APPLICATIONS.items():
        for applications, figures in zip(sets, times, strict=True):
            is_default = applications.settings == "default"
            work = f"The same: {title}" if is_default else "The same, with short time-outs"
            if failures := applications.failures.pop(name, None):
                work += f", which gave up {len(failures)} times ({failures[0][:60]})"
            yield Line(work, " s", [figures[name]], False, bound if is_default else None)


def failovers(geminga: Geminga, kafka: Kafka, round_trip_ms: int, rounds: int) -> Iterator[Line]:
    """Each round is a switch. The home is lost only once in each way, since time-outs set what that takes."""
    with instance(geminga, REGIONS, round_trip_ms) as regions:
        run(
            ["javac", "-proc:none", "-cp", kafka.jars, "-d", regions.directory, SOURCES / "Applications.java"]
        )
        trials = Trials(regions, f"{kafka.jars}:{regions.directory}")
        [pauses] = alternate(rounds, {"switch": trials.switch}).values()
        if trials.default.failures:
            raise RuntimeError(f"clients gave up: {dict(trials.default.failures)}")
        for name, title in APPLICATIONS.items():
            yield Line(f"A planned switch pauses: {title}", " s", pauses[name], False, 2)

        sets = [trials.default, Applications(regions, trials.class_path, "short", trials.home)]
        killed = trials.home
        times = trials.lose_home(lambda region: regions.servers[region].kill(), sets)
        yield from loss("The home is killed, and refuses connections", sets, times, 15)
        regions.start(killed)
        times = trials.lose_home(regions.silence, sets)
        yield from loss(f"The home drops packets (∞ is over {PATIENCE_SECONDS} s)", sets, times, None)
