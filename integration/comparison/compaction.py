"""The rows about what compaction costs as a table grows."""

import base64
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from .geminga import Geminga
from .processes import memory_mb, run, scratch
from .results import Figures, Line, alternate

MANY, FEW = 3_000_000, 300_000
DEFAULT_BUDGET_MB = 537


def written_mb(pid: int) -> float:
    fields = dict(line.split(": ") for line in Path(f"/proc/{pid}/io").read_text().splitlines())
    return int(fields["write_bytes"]) / 1e6


def compaction(geminga: Geminga, rounds: int) -> Iterator[Line]:
    def trial(keys: int) -> Figures:
        with scratch(geminga.parent) as directory, geminga.node() as node:
            files = {step: directory / f"every-{step}.jsonl" for step in (1, 2)}
            for step, path in files.items():
                with path.open("wb") as lines:
                    for key in range(0, keys, step):
                        lines.write(b'{"k":"%08d","v":"%s"}\n' % (key, base64.b64encode(os.urandom(60))))
            run(node.command("topic create t --compaction-in-place true --ledger-size 4MiB"))
            began = time.monotonic()
            for path in files.values():
                run(node.command("produce t --format jsonl --key-field k --file", path))
            run(node.command("topic compact t"))
            figures = {"seconds": time.monotonic() - began, "written": written_mb(node.pid)}
            figures["memory"] = memory_mb(node.pid, "VmHWM")
            left = run(node.command("read t")).count("\n")
            if left != keys:
                raise RuntimeError(f"{left} messages are left of {keys} keys")
            return figures

    many, few = alternate(rounds, {f"{keys} keys": partial(trial, keys) for keys in (MANY, FEW)}).values()
    work = "3 million keys, half of them overwritten, compacted: bytes written"
    yield Line(work, " MB", many["written"], False, 12, ("300,000", few["written"]))
    yield Line("The same: time", " s", many["seconds"], False, 12, ("300,000", few["seconds"]))
    yield Line("The same: peak memory", " MB", many["memory"], False, DEFAULT_BUDGET_MB)
