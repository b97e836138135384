"""Regions, their global etcd and a host for clients, in network namespaces that are equally far apart."""

import json
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .geminga import Geminga
from .processes import Word, run, scratch, started, wait_until

NAMESPACE = "public/default"
ETCD, CLIENTS = "etcd", "clients"


def answer(process: subprocess.Popen[str], what: str) -> None:
    assert process.stdout
    if not process.stdout.readline():
        raise RuntimeError(f"{what} ended before it was ready")


@dataclass
class Instance:
    program: Path
    directory: Path
    regions: Sequence[str]
    addresses: dict[str, str]
    holders: dict[str, int]
    router: subprocess.Popen[str]
    stack: ExitStack
    servers: dict[str, subprocess.Popen[str]] = field(default_factory=dict)

    def on(self, host: str, *command: Word) -> list[Word]:
        return ["nsenter", "--net", "--target", self.holders[host], *command]

    def run(self, region: str, line: str) -> str:
        """A client command beside a region's node."""
        return run(self.on(region, self.program, *line.split(), "--url", self.addresses[region]))

    def start(self, *regions: str) -> None:
        for region in regions:
            line = f"serve --insecure --region {region} --bind {self.addresses[region]} --data-dir {region}"
            command = self.on(
                region, self.program, *line.split(), "--global-etcd", f"{self.addresses[ETCD]}:2379"
            )
            self.servers[region] = self.stack.enter_context(started(command, self.directory, piped=True))
        for region in regions:
            answer(self.servers[region], region)

    def silence(self, *hosts: str) -> None:
        """Drops all packets of these hosts, and of no others."""
        print(*(self.addresses[host] for host in hosts), file=self.router.stdin, flush=True)
        answer(self.router, "the router")

    def home(self, asked: str) -> Any:
        return json.loads(self.run(asked, f"namespace describe {NAMESPACE} --json")).get("home")


@contextmanager
def instance(geminga: Geminga, regions: Sequence[str], round_trip_ms: int) -> Iterator[Instance]:
    """It takes root. Nothing is added to this machine's own network."""
    with scratch(geminga.parent) as directory, ExitStack() as stack:
        addresses = {host: f"10.0.0.{number}" for number, host in enumerate([*regions, ETCD, CLIENTS], 1)}
        holders = {}
        for host in addresses:
            holding = ["unshare", "--net", "sh", "-c", "echo ready; exec cat"]
            holder = stack.enter_context(started(holding, directory, piped=True))
            answer(holder, "unshare")
            holders[host] = holder.pid
        routing: list[Word] = ["unshare", "--net", sys.executable, Path(__file__).with_name("router.py")]
        routing += [round_trip_ms, *(f"{addresses[host]}={pid}" for host, pid in holders.items())]
        router = stack.enter_context(started(routing, directory, piped=True))
        answer(router, "the router")

        made = Instance(geminga.program, directory, regions, addresses, holders, router, stack)
        url = f"http://{addresses[ETCD]}:2379"
        etcd = made.on(ETCD, "etcd", f"--listen-client-urls={url}", f"--advertise-client-urls={url}")
        stack.enter_context(started(etcd, directory))
        made.start(*regions)

        def knows_all(region: str) -> bool:
            return len(json.loads(made.run(region, "cluster status --json"))["regions"]) == len(regions)

        wait_until("every region joins", lambda: all(map(knows_all, regions)))
        yield made
