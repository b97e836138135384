"""The command line: which rows to run, with which programs. The table goes to stdout, each run to stderr."""

import argparse
import os
import resource
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from . import compaction, groups, homes, paths, peers, scale, transactions
from .geminga import Geminga
from .iggy import Iggy
from .jetstream import JetStream
from .kafka import Kafka
from .results import Line, note

Row = Callable[[int], Iterator[Line]]


def program(text: str) -> Path:
    if not os.path.isfile(text) or not os.access(text, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is not a program")
    return Path(text).resolve()


def rows(geminga: Geminga, flags: argparse.Namespace) -> dict[str, Row]:
    """Those that the given programs allow."""
    found: dict[str, Row] = {}
    if flags.iggy_server and flags.iggy_bench:
        iggy = Iggy(flags.iggy_server, flags.iggy_bench, flags.data_dir)
        found["large"] = partial(peers.publish, geminga, iggy, size=1024)
        found["small"] = partial(peers.publish, geminga, iggy, size=100)
        found["single"] = partial(peers.one_at_a_time, geminga, iggy)
        found["backlog"] = partial(peers.backlog, geminga, iggy)
    if flags.nats_server:
        found["copies"] = partial(peers.three_copies, geminga, JetStream(flags.nats_server, flags.data_dir))
    if shutil.which("javac"):
        found["transactions"] = partial(transactions.transactions, geminga, Kafka(flags.data_dir))
    found["homes"] = partial(homes.homes, geminga, Kafka(flags.data_dir))
    own: list[Callable[[Geminga, int], Iterator[Line]]] = [
        *(paths.regions, paths.file, paths.gateways, paths.unbatched, paths.partitions),
        *(scale.topics, scale.background, scale.stored, scale.idle, compaction.compaction),
        groups.groups,
    ]
    return found | {row.__name__: partial(row, geminga) for row in own}


def main() -> None:
    parser = argparse.ArgumentParser(prog="integration/compare", allow_abbrev=False)
    parser.add_argument("--geminga", type=program, required=True, help="by default a new release build")
    for name in ("iggy-server", "iggy-bench", "nats-server"):
        parser.add_argument(f"--{name}", type=program, help="without it, its rows are left out")
    parser.add_argument(
        "--data-dir", type=Path, default=Path(), help="on the disk to measure, with 30 GiB free"
    )
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument("--only", metavar="ROW,...", help="by default all")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="also draw latency against throughput")
    flags = parser.parse_args()

    geminga = Geminga(flags.geminga, flags.data_dir)
    known = rows(geminga, flags)
    wanted = list(known) if flags.only is None else [name for name in flags.only.split(",") if name]
    if unknown := [name for name in wanted if name not in known]:
        parser.error(f"no row {unknown[0]}: with these programs there are {', '.join(known)}")
    files_max = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    print(Line.HEAD, flush=True)
    for name in wanted:
        note(name)
        for line in known[name](flags.rounds):
            print(line, flush=True)
    if flags.plot:
        from .plot import draw

        draw(geminga, flags.rounds, flags.plot)


main()
