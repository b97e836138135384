"""Servers and scratch directories that last for one `with`, and what Linux tells of a process."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOST = "127.0.0.1"
RUN_SECONDS_MAX = 1800

Word = str | int | Path


def words(command: Sequence[Word]) -> list[str]:
    return [str(word) for word in command]


def run(command: Sequence[Word]) -> str:
    """The output of a command that must succeed."""
    ended = subprocess.run(words(command), capture_output=True, text=True, timeout=RUN_SECONDS_MAX)
    if ended.returncode:
        raise RuntimeError(f"{' '.join(words(command))} failed: {(ended.stdout + ended.stderr)[-2000:]}")
    return ended.stdout


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def wait_until(what: str, is_so: Callable[[], bool], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{what}: not in {seconds} s")
        time.sleep(0.1)


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """A directory whose removal is on the disk before the next run starts."""
    try:
        with tempfile.TemporaryDirectory(prefix="geminga-compare-", dir=parent) as directory:
            yield Path(directory).resolve()
    finally:
        os.sync()


@contextmanager
def started(
    command: Sequence[Word], directory: Path, variables: Mapping[str, str] = {}, piped: bool = False
) -> Iterator[subprocess.Popen[str]]:
    """A process that is killed at the end. What it says goes to a file, whose end a failure shows."""
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        process = subprocess.Popen(
            words(command),
            cwd=directory,
            env={**os.environ, **variables},
            stdin=subprocess.PIPE if piped else None,
            stdout=subprocess.PIPE if piped else log,
            stderr=log,
            text=True,
        )
        try:
            yield process
        except Exception as error:
            log.seek(0)
            error.add_note(f"{command[0]} said: {log.read()[-2000:]}")
            raise
        finally:
            process.kill()
            process.communicate()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def memory_mb(pid: int, field: str) -> float:
    """`VmRSS` is the present size, and `VmHWM` the largest so far."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:")) * 1024 / 1e6
