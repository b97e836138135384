"""What all tests in Python share. The Rust test that runs them starts the servers."""

import json
import os
import subprocess
import sys
import time

PATIENCE_S = 30


def geminga(*arguments, url=None, stdin=b""):
    command = [os.environ["GEMINGA"], *arguments, "--url", url or os.environ["NATIVE_URL"]]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True, timeout=PATIENCE_S).stdout


def report(*arguments, url=None):
    return json.loads(geminga(*arguments, "--json", url=url))


def eventually(what, holds):
    deadline = time.monotonic() + PATIENCE_S
    while not holds():
        assert time.monotonic() < deadline, f"it never happened that {what}"
        time.sleep(0.02)


def ask(what):
    """Has the Rust test do something to the servers, and waits until it is done."""
    print(f"please {what}", flush=True)
    assert sys.stdin.readline() == "done\n"


def numbered(numbers):
    return [b"%d" % number for number in numbers]
