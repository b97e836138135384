"""What the tests of exports share."""

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import tempfile
import threading
import unittest

import confluent_kafka
import duckdb
import pulsar
import pyarrow as pa
import pyarrow.parquet as pq
from common import PATIENCE_S, eventually, geminga, report

COLUMNS = "partition offset id origin producer publish_time event_time key headers value error".split()


def sample():
    """The rows of the topic that `sample.rs` published, in the order of an export."""

    def binary(numbers):
        return None if numbers is None else bytes(numbers)

    found = json.loads(pathlib.Path(os.environ["SAMPLE"]).read_text())
    for row in found:
        headers = [{"key": name, "value": binary(value)} for name, value in row["headers"]]
        row.update(key=binary(row["key"]), value=binary(row["value"]), headers=headers, error=None)
    return sorted(found, key=place)


def place(row):
    return row["partition"], row["offset"]


def rows(table):
    """With times as milliseconds."""
    table.validate(full=True)
    for at, field in enumerate(table.schema):
        if pa.types.is_timestamp(field.type):
            table = table.set_column(at, field.name, table[at].cast(pa.timestamp("ms", "UTC")).cast("int64"))
    return table.to_pylist()


def values(table):
    return table["value"].to_pylist()


def sql(query):
    with duckdb.connect() as connection:
        return connection.sql(query).fetchall()


def record(*fields, name="R"):
    """An Avro record of (name, type) or (name, type, more) fields."""
    described = [{"name": field[0], "type": field[1], **dict(*field[2:])} for field in fields]
    return {"type": "record", "name": name, "fields": described}


class Gate:
    """A way to the server that stops its replies after so many bytes, so that an export cannot finish."""

    def __init__(self, allowance):
        self.allowance, self.is_holding, self.opened = allowance, threading.Event(), threading.Event()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        host, port = os.environ["NATIVE_URL"].split(":")
        with contextlib.suppress(OSError):
            while True:
                near, far = self.listener.accept()[0], socket.create_connection((host, int(port)))
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self.carry, args=ends, daemon=True).start()

    def carry(self, source, sink, is_reply):
        with source, contextlib.suppress(OSError):
            while block := source.recv(1 << 16):
                self.allowance -= is_reply * len(block)
                if is_reply and self.allowance < 0:
                    self.is_holding.set()
                    self.opened.wait()
                sink.sendall(block)
            sink.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.opened.set()
        self.listener.close()


class Case(unittest.TestCase):
    maxDiff = 2000

    def setUp(self):
        self.topic = self.id().rsplit(".", 1)[1]
        self.directory = pathlib.Path(self.enterContext(tempfile.TemporaryDirectory()))

    def produce(self, lines, *flags, url=None):
        encoded = (line if isinstance(line, bytes) else line.encode() for line in lines)
        geminga("produce", self.topic, *flags, "--json", stdin=b"\n".join(encoded), url=url)

    def produce_at(self, times):
        """A message for each publish time, whose value is its number."""
        producer = confluent_kafka.Producer({"bootstrap.servers": os.environ["KAFKA_URL"]})
        for number, time in enumerate(times):
            producer.produce(self.topic, b"%-1024d" % number, timestamp=time)
        self.assertEqual(producer.flush(PATIENCE_S), 0)

    def pulsar_producer(self, **options):
        client = pulsar.Client(
            os.environ["PULSAR_URL"], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        )
        self.addCleanup(client.close)
        return client.create_producer(self.topic, **options)

    def produce_bulk(self, count):
        """Values of 1 KiB that start with their number, in small batches and ledgers."""
        geminga("topic", "create", self.topic, "--ledger-size", "1MiB", "--json")
        self.produce((b"%-1024d" % number for number in range(count)), "--batch-size", "32KiB")

    def expire_all(self):
        def is_empty():
            (partition,) = report("topic", "describe", self.topic)["partition_details"]
            return partition["start_offset"] == partition["end_offset"]

        report("topic", "update", self.topic, "--retention-time", "0s")
        eventually("retention removed every message", is_empty)
        report("topic", "update", self.topic, "--retention-time", "7d")

    def write_schema(self, schema):
        path = self.directory / "schema.avsc"
        path.write_text(json.dumps(schema))
        return path

    def start(self, output, *flags, url=None, **streams):
        command = [os.environ["GEMINGA"], "export", self.topic, "--output", output, *map(str, flags)]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command += ["--url", url or os.environ["NATIVE_URL"]]
        process = self.enterContext(subprocess.Popen(command, cwd=self.directory, **streams))
        self.addCleanup(process.kill)
        return process

    def start_held(self, output, *flags, allowance=300_000):
        """An export that has begun to read and cannot finish, and its gate."""
        gate = self.enterContext(contextlib.closing(Gate(allowance)))
        process = self.start(output, *flags, url=gate.url)
        self.assertTrue(gate.is_holding.wait(PATIENCE_S))
        return process, gate

    def finish(self, process, code=0):
        """Its stdout and stderr."""
        out, notes = process.communicate(timeout=PATIENCE_S)
        self.assertEqual(process.returncode, code, notes)
        return out, (notes or b"").decode()

    def summary(self, output, *flags, url=None):
        return json.loads(self.finish(self.start(output, *flags, "--json", url=url))[0])

    def export(self, *flags, url=None):
        """By way of Parquet, which holds the least. It leaves `self.path` and `self.reported`."""
        self.path = self.directory / "out.parquet"
        self.reported = self.summary(self.path, *flags, url=url)
        table = pq.read_table(self.path)
        self.assertEqual(self.reported["rows"], table.num_rows)
        return table

    def assert_refused(self, code, words, output, *flags, url=None):
        _, error = self.finish(self.start(output, *flags, url=url), code)
        self.assertEqual(len(error.splitlines()), 1, error)
        self.assertIn(words, error)

    def left_behind(self):
        return sorted(path.name for path in self.directory.iterdir())
