"""Three NATS servers with JetStream as it comes, and a publisher that costs next to nothing.

The publisher speaks the text protocol itself and sends prepared bytes, so the servers get the cores.
"""

import json
import os
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .processes import HOST, Word, free_ports, is_listening, scratch, started, wait_until

SEND_MESSAGES = 100


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((HOST, port), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.unread = b""
        self.socket.sendall(b'CONNECT {"verbose":false}\r\nSUB answers 1\r\n')

    def close(self) -> None:
        self.socket.close()

    def lines(self) -> bytes:
        """The whole lines that have arrived."""
        received = self.socket.recv(1 << 20)
        if not received:
            raise ConnectionError("NATS closed the connection")
        lines, _, self.unread = (self.unread + received).rpartition(b"\n")
        self.socket.sendall(b"PONG\r\n" * lines.count(b"PING\r"))
        return lines

    def ask(self, subject: str, request: object) -> Any:
        """The answer, or an error of ours while the cluster has no leader to give one."""
        body = json.dumps(request).encode()
        self.socket.settimeout(2)
        self.socket.sendall(b"PUB %s answers %d\r\n%s\r\n" % (subject.encode(), len(body), body))
        try:
            while not (found := [line for line in self.lines().splitlines() if line.startswith(b"{")]):
                pass
        except TimeoutError:
            return {"error": "no answer"}
        return json.loads(found[0])

    def publish(self, message_bytes: int, in_flight: int, seconds: float) -> float:
        """The rate of confirmed publishes."""
        one = b"PUB bench answers %d\r\n%s\r\n"
        block = b"".join(one % (message_bytes, os.urandom(message_bytes)) for _ in range(SEND_MESSAGES))
        sent, confirmed, began = 0, 0, time.monotonic()
        while (is_on := time.monotonic() < began + seconds) or confirmed < sent:
            if is_on and sent - confirmed < in_flight:
                self.socket.sendall(block)
                sent += SEND_MESSAGES
                continue
            lines = self.lines()
            if b'"error"' in lines or b"-ERR" in lines:
                raise RuntimeError(f"JetStream refused a publish: {lines[-300:]!r}")
            confirmed += lines.count(b'"seq":')
        return confirmed / (time.monotonic() - began)


@dataclass
class JetStream:
    program: Path
    parent: Path

    @contextmanager
    def stream(self) -> Iterator[Connection]:
        """A connection to the leader of a stream that has three replicas in files."""
        ports = free_ports(6)
        routes = [f"nats://{HOST}:{port}" for port in ports[3:]]
        with ExitStack() as stack:
            directory = stack.enter_context(scratch(self.parent))
            for port, route in zip(ports, routes, strict=False):
                command: list[Word] = [self.program, "-js", "-sd", directory / str(port), "-n", f"n{port}"]
                command += ["-a", HOST, "-p", port, "--cluster_name", "bench", "--cluster", route]
                stack.enter_context(started([*command, "--routes", ",".join(routes)], directory))
            wait_until("NATS listens", lambda: all(map(is_listening, ports)))
            leaders: list[str] = []

            def has_leader() -> bool:
                config = {"name": "bench", "subjects": ["bench"], "storage": "file", "num_replicas": 3}
                with closing(Connection(ports[0])) as connection:
                    made = connection.ask("$JS.API.STREAM.CREATE.bench", config)
                leaders.append(made.get("cluster", {}).get("leader", ""))
                return bool(leaders[-1])

            wait_until("the stream has a leader", has_leader)
            yield stack.enter_context(closing(Connection(int(leaders[-1].removeprefix("n")))))
