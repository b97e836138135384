"""Two regions on loopback, whose nodes can be started again with another program."""

import hashlib
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

from comparison.processes import HOST, Word, free_ports, is_listening, run, started, wait_until, words

LISTENERS = ("native", "pulsar", "kafka", "flight", "peer", "http", "storage")
STOP_SECONDS_MAX = 60


class Etcd:
    def __init__(self, stack: ExitStack, directory: Path) -> None:
        port, peer = free_ports(2)
        self.url = f"http://{HOST}:{port}"
        flags = f"--listen-client-urls {self.url} --advertise-client-urls {self.url}"
        flags += f" --listen-peer-urls http://{HOST}:{peer}"
        stack.enter_context(started(["etcd", "--data-dir", directory, *flags.split()], directory.parent))
        wait_until("etcd listens", lambda: is_listening(port))

    def records(self) -> dict[str, str]:
        """Every key with its value, apart from what lasts only as long as a process, and its address."""
        fields = run(
            [
                "env",
                "ETCDCTL_API=3",
                "etcdctl",
                "--endpoints",
                self.url,
                "get",
                "--prefix",
                "",
                "-w",
                "fields",
            ]
        )
        records = {}
        for text in fields.split('"Key" : ')[1:]:
            key, *lines = text.splitlines()
            record = dict(line.split(" : ", 1) for line in lines)
            if record['"Lease"'] == "0":
                records[key] = re.sub(r"peers[^]]*]", "", record['"Value"'])
        return records


class Node:
    def __init__(self, stack: ExitStack, directory: Path, flags: str) -> None:
        self.stack = stack
        self.directory = directory
        ports = dict(zip(LISTENERS, free_ports(len(LISTENERS)), strict=True))
        self.url = f"{HOST}:{ports['native']}"
        self.arguments: list[Word] = ["serve", *flags.split(), "--data-dir", directory]
        self.arguments += ["--segment-size=4MiB", *(f"--{name}-port={port}" for name, port in ports.items())]

    def start(self, program: Path) -> None:
        command = [program, *self.arguments]
        self.process = self.stack.enter_context(started(command, self.directory.parent, piped=True))
        assert self.process.stdout
        assert " is ready" in self.process.stdout.readline(), f"{self.directory.name} did not start"

    def stop(self) -> None:
        self.process.terminate()
        assert self.process.wait(STOP_SECONDS_MAX) == 0, f"{self.directory.name} did not stop cleanly"

    def refusal(self, program: Path) -> str:
        """What a program says that must not start here."""
        command = words([program, *self.arguments])
        ended = subprocess.run(command, capture_output=True, text=True, timeout=STOP_SECONDS_MAX)
        assert ended.returncode == 1 and " is ready" not in ended.stdout, ended
        return ended.stderr.splitlines()[-1]

    def files(self) -> dict[Path, str]:
        paths = (path for path in self.directory.rglob("*") if path.is_file())
        return {path: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


class Region:
    """Its nodes are in the order in which they start, so the last is a broker."""

    def __init__(self, name: str, nodes: list[Node]) -> None:
        self.name = name
        self.nodes = nodes
        self.url = nodes[-1].url

    def start(self, program: Path) -> None:
        for node in self.nodes:
            node.start(program)

    def stop(self) -> None:
        for node in reversed(self.nodes):
            node.stop()

    def run(self, program: Path, command: str, text: str = "", status: int = 0) -> str:
        """The output of a client command, or its complaint if it is meant to fail."""
        arguments = words([program, *command.split(), "--url", self.url])
        ended = subprocess.run(arguments, input=text, capture_output=True, text=True, timeout=300)
        assert ended.returncode == status, ended
        return ended.stderr.strip() if status else ended.stdout


class Instance:
    """us is etcd, three storage nodes and two brokers. eu is one node."""

    def __init__(self, stack: ExitStack, directory: Path) -> None:
        self.stores = [Etcd(stack, directory / name) for name in ("us.etcd", "global.etcd")]
        us = f"--region us --etcd {self.stores[0].url}"
        joined = f"--global-etcd {self.stores[1].url}"
        nodes = [Node(stack, directory / f"storage-{n}", f"{us} --role storage") for n in range(3)]
        nodes += [Node(stack, directory / f"broker-{n}", f"{us} --role broker {joined}") for n in range(2)]
        self.us = Region("us", nodes)
        self.eu = Region("eu", [Node(stack, directory / "eu", f"--region eu {joined}")])
        self.regions = [self.us, self.eu]
