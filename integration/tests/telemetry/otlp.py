"""What a collector gets. The Rust test starts the regions us and eu, which export to port COLLECTOR."""

import json
import os
import subprocess
import tempfile
import unittest
import urllib.request
from pathlib import Path

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status
from receiver import PATIENCE_S, Receiver, plain

PROTOCOLS = ["grpc", "http/protobuf"]


def geminga(arguments, stdin="", check=True, **variables):
    command, env = [os.environ["GEMINGA"], *arguments.split()], os.environ | variables
    ended = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=PATIENCE_S)
    assert ended.returncode == 0 or not check, ended.stderr
    return ended


def context(flags="01"):
    """A new trace's first span: its id, and its `traceparent`."""
    span = os.urandom(8)
    return span, f"00-{os.urandom(16).hex()}-{span.hex()}-{flags}"


def scrape():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"http://{os.environ['HTTP']}/metrics").read().decode().splitlines()


class Nodes(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.collector = Receiver(os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"], int(os.environ["COLLECTOR"]))
        cls.addClassCleanup(cls.collector.close)

    def stored(self, parent, topic, region):
        """Checks the spans from a broker down to a disk, and returns the broker's."""
        store = self.collector.child(parent, f"store public/default/{topic}")
        ledger = self.collector.child(store.raw.span_id, "ledger append")
        disk = self.collector.child(ledger.raw.span_id, "storage append")
        for span in (store, ledger, disk):
            self.assertEqual(
                (span.raw.trace_id, span.resource["geminga.region"]), (store.raw.trace_id, region)
            )
            self.assertEqual((span.resource["service.name"], span.resource["team"]), ("geminga", "a b"))
            self.assertEqual(span.raw.status.code, Status.STATUS_CODE_UNSET)
            self.assertLess(span.raw.start_time_unix_nano, span.raw.end_time_unix_nano)
        is_remote = store.resource["service.instance.id"] != disk.resource["service.instance.id"]
        self.assertEqual(is_remote, region == "us" and "STORAGE_IS_REMOTE" in os.environ)
        return store

    def test_one_trace_follows_a_message_to_a_consumer_in_another_region(self):
        child, topic = self.collector.child, "public/default/orders"
        geminga("produce orders --acks regions:2", "paid\n")
        read = geminga(
            f"consume orders -s audit --from earliest -n 1 --format json --url {os.environ['EU_URL']}"
        )

        send = child(b"", f"send {topic}")
        here = self.stored(send.raw.span_id, "orders", "us")
        link = child(here.raw.span_id, f"replicate {topic}")
        there = self.stored(link.raw.span_id, "orders", "eu")
        deliver, process = (
            child(there.raw.span_id, f"deliver {topic}"),
            child(send.raw.span_id, f"process {topic}"),
        )
        for span in (send, here, link, there, deliver, process):
            self.assertEqual(span.raw.trace_id, send.raw.trace_id)
            self.assertEqual(span.attributes["messaging.system"], "geminga")
            self.assertEqual(span.attributes["messaging.destination.name"], topic)
            self.assertEqual(span.attributes["messaging.destination.partition.id"], "0")
        self.assertEqual(
            (send.raw.kind, process.raw.kind), (Span.SPAN_KIND_PRODUCER, Span.SPAN_KIND_CONSUMER)
        )
        self.assertEqual(
            [span.attributes["messaging.operation.type"] for span in (send, process)], ["send", "process"]
        )
        self.assertEqual(
            {span.attributes["messaging.message.id"] for span in (send, process)},
            {json.loads(read.stdout)["id"]},
        )
        self.assertEqual(process.attributes["messaging.destination.subscription.name"], "audit")
        self.assertIn(f"00-{send.raw.trace_id.hex()}-{send.raw.span_id.hex()}-01", read.stdout)
        self.assertEqual(self.collector.headers["x-api-key"], "open sesame")

    def test_an_application_decides_what_is_sampled(self):
        (skipped, unsampled), (parent, sampled) = context("00"), context()
        for header in (unsampled, sampled):
            geminga(f"produce chosen --header traceparent={header}", "a\n", OTEL_SDK_DISABLED="true")
        self.stored(parent, "chosen", "us")
        stores = [span for span in self.collector.spans if span.raw.name == "store public/default/chosen"]
        self.assertFalse({span.raw.parent_span_id for span in stores} & {skipped, b""})

    def test_a_batch_follows_its_first_message_and_links_the_others(self):
        parent, traceparent = context()
        geminga("produce batched --linger 1m", "a\nb\nc\n", TRACEPARENT=traceparent)
        first, *others = [
            span.raw.span_id for span in self.collector.spans if span.raw.parent_span_id == parent
        ]
        store = self.stored(first, "batched", "us")
        self.assertEqual((len(others), store.attributes["messaging.batch.message_count"]), (2, 3))
        self.assertEqual([link.span_id for link in store.raw.links], others)

    def test_a_refusal_is_an_error_and_a_broker_begins_a_trace_for_a_producer_that_has_none(self):
        geminga("topic create small --backlog-size 1 --backlog-action refuse")
        geminga("subscription create small slow")
        geminga("produce small", "a\n", OTEL_SDK_DISABLED="true")
        self.stored(b"", "small", "us")
        parent, traceparent = context()
        self.assertEqual(geminga("produce small", "b\n", check=False, TRACEPARENT=traceparent).returncode, 1)
        send = self.collector.child(parent, "send public/default/small")
        store = self.collector.child(send.raw.span_id, "store public/default/small")
        self.assertEqual({send.raw.status.code, store.raw.status.code}, {Status.STATUS_CODE_ERROR})
        self.assertEqual(store.attributes["error.type"], "QUOTA_EXCEEDED")

    def test_a_pulsar_producer_is_followed(self):
        import pulsar

        client = pulsar.Client(f"pulsar://{os.environ['PULSAR']}")
        self.addCleanup(client.close)
        for options in ({"batching_enabled": True}, {"compression_type": pulsar.CompressionType.ZSTD}):
            parent, traceparent = context()
            client.create_producer("from-pulsar", **options).send(
                b"a", properties={"traceparent": traceparent}
            )
            self.stored(parent, "from-pulsar", "us")

    def test_a_kafka_producer_is_followed_and_a_groups_lag_is_a_backlog(self):
        from confluent_kafka import Consumer, Producer, TopicPartition

        geminga("topic create from-kafka")
        producer, (parent, traceparent) = Producer({"bootstrap.servers": os.environ["KAFKA"]}), context()
        producer.produce("from-kafka", b"a", headers={"other": "b", "traceparent": traceparent})
        self.assertEqual(producer.flush(PATIENCE_S), 0)
        self.stored(parent, "from-kafka", "us")

        group = Consumer({"bootstrap.servers": os.environ["KAFKA"], "group.id": "billing"})
        self.addCleanup(group.close)
        group.commit(offsets=[TopicPartition("from-kafka", 0, 0)], asynchronous=False)
        labels = 'region="us",topic="public/default/from-kafka",subscription="billing"'
        self.assertIn(f"geminga_subscription_backlog_messages{{{labels}}} 1", scrape())

    def test_the_metrics_are_those_of_a_scrape(self):
        geminga("produce counted", "a\nb\nc\n")

        def counted():
            for pushed in self.collector.metrics.values():
                total = pushed.get("geminga_topic_messages_in_total")
                points = (
                    [(plain(it.attributes), it.as_double) for it in total.sum.data_points] if total else []
                )
                if (
                    {"region": "us", "topic": "public/default/counted"},
                    3,
                ) in points and "geminga_ledgers" in pushed:
                    return pushed

        pushed = self.collector.wait(counted)
        self.assertTrue(pushed["geminga_messages_in_total"].sum.is_monotonic)
        self.assertEqual(pushed["geminga_brokers"].gauge.data_points[0].as_double, 1)
        [times] = pushed["geminga_publish_seconds"].histogram.data_points
        self.assertEqual(
            (sum(times.bucket_counts), len(times.bucket_counts)),
            (times.count, len(times.explicit_bounds) + 1),
        )
        self.assertGreater(times.sum, 0)
        self.assertLessEqual(set(pushed), {line.split()[2] for line in scrape() if line.startswith("# TYPE")})


class Exporting(unittest.TestCase):
    """Each test has a collector of its own, which only the command exports to."""

    def variables(self, protocol, scheme="http", **options):
        self.collector = Receiver(protocol, **options)
        self.addCleanup(self.collector.close)
        endpoint = f"{scheme}://127.0.0.1:{self.collector.port}"
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}

    def test_https_needs_a_certificate_that_is_trusted(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name in ("own", "other"):
            make = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name}
                -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
                -keyout {name}.key -out {name}"""
            subprocess.run(make.split(), cwd=folder, check=True, capture_output=True)
        for protocol in PROTOCOLS:
            variables = self.variables(protocol, "https", tls=(folder / "own", folder / "own.key"))
            variables |= {"OTEL_EXPORTER_OTLP_COMPRESSION": "gzip", "OTEL_SERVICE_NAME": "shop"}
            variables["OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"] = str(folder / "own")
            variables["OTEL_EXPORTER_OTLP_CLIENT_KEY"] = str(folder / "own.key")
            refused = geminga(
                "produce a", "a\n", OTEL_EXPORTER_OTLP_CERTIFICATE=str(folder / "other"), **variables
            )
            self.assertIn("certificate", refused.stderr)
            geminga("produce a", "a\n", OTEL_EXPORTER_OTLP_CERTIFICATE=str(folder / "own"), **variables)
            self.assertEqual(
                self.collector.child(b"", "send public/default/a").resource["service.name"], "shop"
            )
            self.assertEqual(len(self.collector.spans), 1)

    def test_an_export_is_repeated_and_what_the_collector_says_stays_text(self):
        for protocol in PROTOCOLS:
            env = os.environ | self.variables(protocol, refusals=2) | {"OTEL_BSP_SCHEDULE_DELAY": "10"}
            pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            with subprocess.Popen([os.environ["GEMINGA"], "produce", "b"], env=env, **pipes) as produce:
                print("a", file=produce.stdin, flush=True)
                self.collector.child(b"", "send public/default/b")
                warning, _confirmed = produce.communicate()[1].splitlines()
            self.assertIn(r"busy\nERROR forged\x1b[2J" if protocol == "grpc" else "503", warning)

    def test_a_ratio_marks_only_the_messages_that_it_samples(self):
        sampling = {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.01"}
        geminga("produce c", "a\n" * 10_000, **sampling, **self.variables("grpc"))
        marked = geminga("read c --format json").stdout.count("traceparent")
        self.assertTrue(30 < marked < 200, marked)
        self.collector.wait(lambda: len(self.collector.spans) == marked)
