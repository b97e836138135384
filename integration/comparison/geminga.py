"""Geminga's servers, and its own benchmark as their client."""

import http.client
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import HOST, Word, free_ports, run, scratch, started, wait_until

LISTENERS = ["native", "pulsar", "kafka", "flight", "http", "storage", "peer"]


@dataclass
class Node:
    program: Path
    pid: int
    directory: Path
    addresses: dict[str, str]
    start_seconds: float

    def command(self, line: str, *more: Word) -> list[Word]:
        return [self.program, *line.split(), *more, "--url", self.addresses["native"]]

    def bench(self, flags: str) -> Any:
        return json.loads(run(self.command(f"bench --json {flags}")))

    def metric(self, name: str, label: str = "") -> float:
        with closing(http.client.HTTPConnection(self.addresses["http"], timeout=30)) as connection:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        named = (line for line in lines if line.startswith(f"geminga_{name}{{"))
        return next(float(line.split()[-1]) for line in named if label in line)


@dataclass
class Geminga:
    program: Path
    parent: Path

    @contextmanager
    def start(
        self, directory: Path, line: str = "serve --region us", regions: int = 1
    ) -> Iterator[list[Node]]:
        """One process with every listener open, as a node for each of its regions."""
        ports = [f"--{name}-port=0" for name in LISTENERS if name != "storage" or "--etcd" in line]
        command: list[Word] = [self.program, *line.split(), *ports, "--data-dir", "data"]
        began = time.monotonic()
        with started(command, directory, piped=True) as process:
            assert process.stdout
            ready = [process.stdout.readline() for _ in range(regions)]
            if not all(ready):
                raise RuntimeError("the server ended before it was ready")
            seconds = time.monotonic() - began
            listed = [dict(pair.split() for pair in text.partition(": ")[2].split(",")) for text in ready]
            yield [Node(self.program, process.pid, directory / "data", it, seconds) for it in listed]

    @contextmanager
    def node(self, flags: str = "") -> Iterator[Node]:
        with scratch(self.parent) as directory, self.start(directory, f"serve --region us {flags}") as [node]:
            yield node

    def bench(self, flags: str) -> Any:
        """One run on a new node."""
        with self.node() as node:
            return node.bench(flags)

    @contextmanager
    def cluster(self) -> Iterator[Node]:
        """Three processes that are each a broker and a storage node, and an etcd."""
        with ExitStack() as stack:
            client, peer = (f"http://{HOST}:{port}" for port in free_ports(2))
            etcd = ["etcd", f"--listen-client-urls={client}", f"--advertise-client-urls={client}"]
            etcd += [f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"]
            etcd += [f"--initial-cluster=default={peer}"]
            directories = [stack.enter_context(scratch(self.parent)) for _ in range(4)]
            stack.enter_context(started(etcd, directories.pop()))
            line = f"serve --region us --etcd {client}"
            nodes = [stack.enter_context(self.start(directory, line))[0] for directory in directories]

            def knows_all(node: Node) -> bool:
                return len(json.loads(run(node.command("cluster status --json")))["brokers"]) == len(nodes)

            wait_until("the cluster forms", lambda: all(map(knows_all, nodes)))
            yield nodes[0]
