"""A producer and a consumer of the old release in one region, which run through the whole upgrade."""

import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

from comparison.processes import wait_until, words

from .regions import Region

TOPIC = "load"
LINES_PER_TICK = 10
TICK_SECONDS = 0.02


class Load:
    def __init__(self, stack: ExitStack, program: Path, region: Region, directory: Path) -> None:
        self.name = region.name
        self.sent: list[str] = []
        self.output = directory / f"{region.name}.consumed"
        client = [TOPIC, "--url", region.url, "--timeout", "10m"]
        consume = words([program, "consume", *client, "-s", region.name, "--from", "earliest"])
        self.consumer = subprocess.Popen(consume, stdout=stack.enter_context(self.output.open("w")))
        stack.callback(self.consumer.kill)
        # One key, so that all its messages are in one partition and their order can be checked.
        produce = words([program, "produce", *client, "--key", region.name])
        self.producer = subprocess.Popen(produce, stdin=subprocess.PIPE, text=True)
        stack.callback(self.producer.kill)
        self.ending = threading.Event()
        stack.callback(self.ending.set)
        self.feeder = threading.Thread(target=self.feed, daemon=True)
        self.feeder.start()

    def feed(self) -> None:
        assert self.producer.stdin
        with self.producer.stdin as pipe:
            while not self.ending.wait(TICK_SECONDS):
                lines = [f"{self.name} {len(self.sent) + number}" for number in range(LINES_PER_TICK)]
                self.sent += lines
                print(*lines, sep="\n", file=pipe, flush=True)

    def consumed(self) -> list[str]:
        return self.output.read_text().splitlines()

    def wait_for_more(self, count: int, of: "Load") -> None:
        """Waits until the consumer has a message that `of` sends after the next `count`."""
        wanted = f"{of.name} {len(of.sent) + count}"
        wait_until(f"{wanted} is consumed in {self.name}", lambda: wanted in self.consumed(), 180)

    def stop_producing(self) -> None:
        self.ending.set()
        self.feeder.join()
        assert self.producer.wait(180) == 0, f"the producer in {self.name} did not have everything confirmed"

    def stop_consuming(self, wanted: set[str]) -> int:
        """Waits until the consumer has had every message. Returns how many it had again."""
        wait_until(f"all is consumed in {self.name}", lambda: set(self.consumed()) == wanted, 180)
        self.consumer.terminate()
        assert self.consumer.wait(60) == 0
        return len(self.consumed()) - len(wanted)
