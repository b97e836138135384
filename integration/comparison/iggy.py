"""Apache Iggy with a sync before each confirmation, driven by its own benchmark."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import HOST, Word, free_ports, is_listening, run, scratch, started, wait_until

SETTINGS = {
    # It syncs before it confirms only with both.
    "IGGY_SYSTEM_PARTITION_ENFORCE_FSYNC": "true",
    "IGGY_SYSTEM_PARTITION_MESSAGES_REQUIRED_TO_SAVE": "1",
    "IGGY_ROOT_USERNAME": "iggy",
    "IGGY_ROOT_PASSWORD": "iggy",
    "IGGY_HTTP_ENABLED": "false",
    "IGGY_QUIC_ENABLED": "false",
    "IGGY_WEBSOCKET_ENABLED": "false",
}


@dataclass
class Load:
    clients: int
    batch_messages: int
    nodelay: bool = False


@dataclass
class Server:
    bench_program: Path
    address: str
    directory: Path

    def bench(self, role: str, load: Load, message_bytes: int, messages: int) -> list[Any]:
        """What each of the clients saw. `role` is `producer` or `consumer`, and each has a stream."""
        batches = messages // (load.clients * load.batch_messages)
        command: list[Word] = [self.bench_program, "--message-size", message_bytes, "--warmup-time", "0s"]
        command += ["--messages-per-batch", load.batch_messages, "--message-batches", batches]
        command += [f"pinned-{role}", f"--{role}s", load.clients, "--streams", load.clients]
        command += ["tcp", "--server-address", self.address, *["--nodelay"] * load.nodelay]
        with scratch(self.directory) as output:
            run([*command, "output", "--output-dir", output])
            [report] = output.rglob("report.json")
            return [client["summary"] for client in json.loads(report.read_text())["individual_metrics"]]


def rate(clients: list[Any]) -> float:
    """All messages over the slowest client's time. Its own total adds rates that did not all overlap."""
    return float(sum(it["total_messages"] for it in clients) / max(it["total_time_secs"] for it in clients))


@dataclass
class Iggy:
    server_program: Path
    bench_program: Path
    parent: Path

    @contextmanager
    def server(self) -> Iterator[Server]:
        [port] = free_ports(1)
        address = f"{HOST}:{port}"
        with (
            scratch(self.parent) as directory,
            started([self.server_program], directory, {**SETTINGS, "IGGY_TCP_ADDRESS": address}),
        ):
            wait_until("Iggy listens", lambda: is_listening(port))
            yield Server(self.bench_program, address, directory)
