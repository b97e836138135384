"""A Quix Streams application that counts each key of `input` exactly once.

With 24 keys, it writes 5, 29, 53 and so on to `output` for the messages of key 5. So the output has each
number once only if every count is exact. It runs in the environment that `integration/venv quix` makes.
"""

import argparse
import os
import signal
import threading

from common import ask
from quixstreams import Application

parser = argparse.ArgumentParser()
for name in ("--group", "--transactional-id", "--state"):
    parser.add_argument(name, required=True)
for name in ("--keys", "--commit-every", "--messages"):
    parser.add_argument(name, type=int, required=True)
parser.add_argument(
    "--with-kills", action="store_true", help="of a broker on the way, and of itself at the end"
)
flags = parser.parse_args()

brisk = {"reconnect.backoff.max.ms": 200}
app = Application(
    os.environ["KAFKA_URL"],
    consumer_group=flags.group,
    processing_guarantee="exactly-once",
    auto_offset_reset="earliest",
    commit_every=flags.commit_every,
    # So only the number of messages ends a transaction.
    commit_interval=3600,
    state_dir=flags.state,
    loglevel="WARNING",
    producer_extra_config={"transactional.id": flags.transactional_id, **brisk},
    # As a static member it need not wait for the session of one that was killed.
    consumer_extra_config={"group.instance.id": "counting", "fetch.wait.max.ms": 50, **brisk},
)
# The application goes on meanwhile, so the broker dies at any point of a transaction.
killer = threading.Thread(target=ask, args=["kill the other broker"])
processed = 0


def count(value, state):
    before = state.get("count", 0)
    state.set("count", before + 1)
    return before * flags.keys + value % flags.keys


def kill_when_due(_value):
    global processed
    processed += 1
    if processed == flags.messages // 3:
        killer.start()
    if processed == flags.messages * 2 // 3:
        killer.join()
    if processed == flags.messages:
        # Messages that linger in the producer would never reach a broker to be aborted.
        app._producer.flush()
        os.kill(os.getpid(), signal.SIGKILL)


counts = app.dataframe(app.topic("input")).apply(count, stateful=True).to_topic(app.topic("output"))
if flags.with_kills:
    counts.update(kill_when_due)
app.run(count=flags.messages, collect=False)
