"""The upgrade's steps, in the order of docs/formats.md, each with what must hold after it."""

import argparse
import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from comparison.processes import wait_until

from . import clients
from .load import TOPIC, Load
from .regions import Instance, Region

MESSAGES_PER_STEP = 2000


def link(program: Path, region: Region) -> Any:
    return json.loads(region.run(program, "geo status --json"))["links"][0]


def check_unlike_versions(instance: Instance, old: Path, new: Path) -> None:
    """us is new and eu is old. Both serve, and what they have for each other waits."""
    us, eu = instance.regions
    wait_until("us says why its link waits", lambda: "older Geminga" in (link(new, us)["stuck"] or ""))
    for program, region in ((new, us), (old, eu)):
        status = link(program, region)
        assert status["state"] == "down" and status["messages"] > 0, status
        print(f"  in {region.name}, {status['messages']} messages wait: {status['stuck']}")
    refusal = us.run(new, "cluster upgrade", status=1)
    assert "region eu" in refusal, refusal
    print(f"  cluster upgrade: {refusal}")
    us.run(new, f"topic update {TOPIC} --retention-size 7GiB")
    wait_until("eu has the change", lambda: "7516192768" in eu.run(old, f"topic describe {TOPIC} --json"))
    eu.run(old, f"topic update {TOPIC} --ttl 9d")


def check_contents(instance: Instance, program: Path, loads: list[Load]) -> None:
    """Each region has every message once and in order, no ack is missing, and nor is a change of policy."""
    for region in instance.regions:
        held = region.run(program, f"read {TOPIC}").splitlines()
        assert len(held) == sum(len(load.sent) for load in loads), f"{region.name} has {len(held)} messages"
        for load in loads:
            assert [line for line in held if line.startswith(load.name)] == load.sent, region.name
        subscriptions = json.loads(region.run(program, f"subscription list {TOPIC} --json"))
        assert {it["name"]: it["backlog"] for it in subscriptions} == {"us": 0, "eu": 0}, subscriptions
        policies = json.loads(region.run(program, f"topic describe {TOPIC} --json"))["policies"]
        assert policies == {"retention_bytes": 7 << 30, "ttl_ms": 9 * 86_400_000}, policies
        assert link(program, region)["gap_messages"] == 0
        region.run(program, "cluster health")


def check_old_servers_refuse(instance: Instance, old: Path) -> None:
    nodes = [node for region in instance.regions for node in region.nodes]

    def stored() -> list[Any]:
        return [*(node.files() for node in nodes), *(store.records() for store in instance.stores)]

    before = stored()
    for node in nodes:
        refusal = node.refusal(old)
        assert "version 2" in refusal, refusal
        print(f"  {node.directory.name}: {refusal}")
    for one, other in zip(before, stored(), strict=True):
        assert one == other, f"changed: {one.items() ^ other.items()}"


def wait_until_level(instance: Instance, program: Path) -> None:
    def is_level(region: Region) -> bool:
        status = link(program, region)
        return bool(status["state"] == "up" and status["messages"] == status["ack_lag_ms"] == 0)

    wait_until("the regions are level", lambda: all(map(is_level, instance.regions)), 180)


def upgrade(stack: ExitStack, directory: Path, old: Path, new: Path, programs: list[Path]) -> None:
    instance = Instance(stack, directory)
    us, eu = instance.regions
    print("both regions run the old release")
    for region in instance.regions:
        region.start(old)
    us.run(old, "namespace update public/default --regions us,eu")
    us.run(old, f"topic create {TOPIC} --partitions 4")
    loads = [Load(stack, old, region, directory) for region in instance.regions]
    for load, other in zip(loads, reversed(loads), strict=True):
        load.wait_for_more(MESSAGES_PER_STEP, other)
    lake = f"{TOPIC} --output {directory}/lake --incremental"
    rows = clients.exported(old, us, lake)

    print("us is stopped, upgraded and started")
    us.stop()
    us.start(new)
    for load in loads:
        load.wait_for_more(MESSAGES_PER_STEP, load)
    check_unlike_versions(instance, old, new)

    print("eu is stopped, upgraded and started")
    eu.stop()
    eu.start(new)
    for load, other in zip(loads, reversed(loads), strict=True):
        load.wait_for_more(MESSAGES_PER_STEP, other)
    rows += clients.exported(old, us, lake)

    change = json.loads(us.run(new, "cluster upgrade --json"))
    assert change["active"] > change["before"], change
    print(f"cluster upgrade raised the format level from {change['before']} to {change['active']}")
    wait_until(
        "eu is at that level",
        lambda: json.loads(eu.run(new, "cluster status --json"))["format_level"] == change["active"],
    )
    for load, other in zip(loads, reversed(loads), strict=True):
        load.wait_for_more(MESSAGES_PER_STEP, other)

    for load in loads:
        load.stop_producing()
    sent = {line for load in loads for line in load.sent}
    for load in loads:
        repeats = load.stop_consuming(sent)
        print(f"  {load.name} sent {len(load.sent)}, and consumed all {len(sent)} with {repeats} redelivered")
    wait_until_level(instance, new)
    check_contents(instance, new, loads)
    rows += clients.exported(new, us, lake)
    assert rows == len(sent), f"the incremental export has {rows} rows"
    print(
        "  both regions hold each once and in order, and an export begun by the old release has as many rows"
    )

    clients.check_commands(old, us, directory)
    for program in programs:
        clients.check_program(program, us)
    print(f"the old release's commands work, and {len(programs)} programs built on its client")

    print("the old release is started on the upgraded data")
    for region in instance.regions:
        region.stop()
    check_old_servers_refuse(instance, old)
    for region in instance.regions:
        region.start(new)
    wait_until_level(instance, new)
    check_contents(instance, new, loads)
    print("  it changed no data, and the new release still has everything")


def main() -> None:
    parser = argparse.ArgumentParser(prog="integration/upgrade")
    parser.add_argument("old", type=Path, help="the earlier release's geminga")
    parser.add_argument("--new", type=Path, required=True, help="the geminga to upgrade to")
    parser.add_argument("--client", type=Path, nargs="+", default=[], help="programs that use GEMINGA_URL")
    options = parser.parse_args()
    programs = [program.resolve() for program in options.client]
    with tempfile.TemporaryDirectory(prefix="geminga-upgrade-") as directory, ExitStack() as stack:
        upgrade(stack, Path(directory), options.old.resolve(), options.new.resolve(), programs)


main()
