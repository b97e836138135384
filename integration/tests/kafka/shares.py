"""Share groups through `confluent-kafka`'s share consumer and its admin client."""

import threading
import time
from collections import Counter

import confluent_kafka as ck
from confluent_kafka import AcknowledgeType
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ConfigSource
from groups import Load, refused
from support import PATIENCE_S, Case, eventually, geminga, get, numbered, report, settings


def configure(case, group, admin=None, **configs):
    """Sets a group's configs, and deletes those that are None. In their names, `_` stands for a dot."""

    def entry(name, value):
        operation = AlterConfigOpType.DELETE if value is None else AlterConfigOpType.SET
        return ConfigEntry(name.replace("_", "."), value, incremental_operation=operation)

    resource = ConfigResource("group", group, incremental_configs=[entry(*it) for it in configs.items()])
    admin = case.admin() if admin is None else admin
    admin.incremental_alter_configs([resource])[resource].result(PATIENCE_S)


def configs_of(admin, group):
    resource = ConfigResource("group", group)
    return admin.describe_configs([resource])[resource].result(PATIENCE_S)


def counted(messages):
    return [(int(message.value()), message.delivery_count()) for message in messages]


class Shares(Case):
    def sharer(self, **conf):
        """A member that acknowledges each message itself."""
        conf = {
            "group_id": self.topic,
            "share_acknowledgement_mode": "explicit",
            "fetch_wait_max_ms": 50,
        } | conf
        made = ck.ShareConsumer(settings(conf))
        self.addCleanup(made.close)
        made.subscribe([self.topic])
        return made

    def work(self, member, count, verdict=lambda _: AcknowledgeType.ACCEPT):
        """Takes messages until it has had `count`, and waits until its verdicts are stored."""
        got, deadline = [], time.monotonic() + PATIENCE_S
        while len(got) < count:
            self.assertLess(time.monotonic(), deadline, f"only {len(got)} came, of {count}")
            for message in member.poll(0.1):
                self.assertIsNone(message.error())
                member.acknowledge(message, verdict(message))
                got.append(message)
            self.assertEqual([error for error in member.commit_sync(PATIENCE_S).values() if error], [])
        return got

    def lag(self, url=None, group=None):
        return report("group", "describe", group or self.topic, url=url)["lag"]


class Worker(threading.Thread):
    """A member that accepts all that it gets, and notes which of its acknowledgements were confirmed."""

    def __init__(self, case, **conf):
        super().__init__(daemon=True)
        conf = {"group_id": case.topic, "fetch_wait_max_ms": 50, "reconnect_backoff_max_ms": 200} | conf
        self.member, self.done = ck.ShareConsumer(settings(conf)), threading.Event()
        self.got, self.confirmed, self.errors = [], [], []
        self.member.subscribe([case.topic])
        case.addCleanup(self.stop)
        self.start()

    def run(self):
        while not self.done.is_set():
            try:
                messages = self.member.poll(0.05)
                asked = time.monotonic()
                self.got += [(int(message.value()), asked) for message in messages]
                stored = {
                    it.partition for it, error in self.member.commit_sync(PATIENCE_S).items() if not error
                }
                self.confirmed += [(int(it.value()), asked) for it in messages if it.partition() in stored]
            except ck.KafkaException as error:
                self.errors.append(error)
        self.member.close()

    def stop(self):
        self.done.set()
        self.join(PATIENCE_S)


def progress(workers):
    before = [len(worker.confirmed) for worker in workers]
    eventually(
        "every member had more confirmed",
        lambda: all(len(worker.confirmed) > count for worker, count in zip(workers, before, strict=True)),
    )


class Members(Shares):
    def setUp(self):
        super().setUp()
        geminga("topic", "create", self.topic)
        configure(self, self.topic, share_auto_offset_reset="earliest")

    def test_members_come_and_go_on_one_partition(self):
        workers, load = [Worker(self, client_id="app") for _ in range(3)], Load(self, 1)
        progress(workers)
        listed = {"name": self.topic, "protocol": "share", "state": "Stable", "members": 3}
        self.assertIn(listed, report("group", "list"))
        group = report("group", "describe", self.topic)
        held = [(it["client_id"], it["assignment"]) for it in group["members"]]
        self.assertEqual(held, [("app", {f"public/default/{self.topic}": [0]})] * 3)
        self.assertEqual((group["assignor"], group["partitions"][0]["member"]), ("simple", None))
        for command in (["reset", self.topic, "--to", "earliest"], ["delete", self.topic]):
            self.assertIn("has members", refused("group", *command))
        self.assertIn("has members", refused("subscription", "reset", self.topic, self.topic, "--to", "0"))

        workers[0].stop()
        workers.append(Worker(self))
        progress(workers[1:])
        sent = load.finish()
        eventually("all was acknowledged", lambda: self.lag() == 0)
        self.assertEqual(Counter(number for it in workers for number, _ in it.got), Counter(sent))
        self.assertEqual([error for it in workers for error in it.errors], [])

    def test_a_released_message_comes_again_up_to_the_limit_and_a_rejected_one_does_not(self):
        configure(self, self.topic, share_delivery_count_limit="3")
        self.send(numbered(range(3)))
        verdicts = [AcknowledgeType.ACCEPT, AcknowledgeType.RELEASE, AcknowledgeType.REJECT]
        got = self.work(self.sharer(), 5, lambda message: verdicts[int(message.value())])
        self.assertCountEqual(counted(got), [(0, 1), (1, 1), (2, 1), (1, 2), (1, 3)])
        self.assertEqual(self.lag(), 0)
        archived = 'geminga_messages_archived_total{region="us"} 1\n'
        eventually("it was counted", lambda: archived in get("/metrics"))
        self.assertRegex(get("/metrics"), 'memory_used_bytes{region="us",share="groups"} [1-9]')

    def test_a_new_group_starts_at_the_end_and_the_command_line_moves_and_deletes_it(self):
        configure(self, self.topic, share_auto_offset_reset=None)
        self.send(numbered(range(3)))
        member = self.sharer()

        def has_started():
            self.assertEqual(len(member.poll(0.05)), 0)
            subscriptions = self.partition()["subscriptions"]
            return [(it["name"], it["floor"]) for it in subscriptions] == [(self.topic, 3)]

        eventually("it had started", has_started)
        self.send(numbered([3]))
        self.assertEqual(counted(self.work(member, 1)), [(3, 1)])
        member.close()
        geminga("group", "reset", self.topic, "--to", "1")
        self.assertRegex(geminga("group", "describe", self.topic).decode(), rf"\n{self.topic} +0 +1 +4 +3")
        self.assertIn("is a share group", refused("consume", self.topic, "--subscription", self.topic))
        member = self.sharer()
        self.assertEqual(counted(self.work(member, 3)), [(1, 1), (2, 1), (3, 1)])
        member.close()
        geminga("group", "delete", self.topic)
        self.assertIn("has no group", refused("group", "describe", self.topic))

    def test_chunked_and_delayed_messages_of_other_protocols(self):
        large = b"0" * (7 << 20)
        geminga("produce", self.topic, "--deliver-after", "2s", stdin=b"late\n")
        geminga("produce", self.topic, stdin=b"first\n" + large + b"\nlast\n")

        def accept(message):
            if message.value() == b"late":
                self.assertGreaterEqual(time.time() * 1000, message.timestamp()[1] + 1900)
            return AcknowledgeType.ACCEPT

        got = [message.value() for message in self.work(self.sharer(), 4, accept)]
        self.assertCountEqual(
            ["large" if it == large else it[:9] for it in got], [b"first", "large", b"last", b"late"]
        )
        self.assertEqual(self.lag(), 0)

    def test_configs(self):
        admin = self.admin()
        found = {name: (it.value, it.source) for name, it in configs_of(admin, self.topic).items()}
        self.assertEqual(found["share.auto.offset.reset"], ("earliest", ConfigSource.GROUP_CONFIG.value))
        self.assertEqual(found["share.record.lock.duration.ms"], ("30000", ConfigSource.DEFAULT_CONFIG.value))
        for wrong in ({"share_auto_offset_reset": "none"}, {"share_auto_reset": "latest"}):
            with self.assertRaises(ck.KafkaException) as refusal:
                configure(self, self.topic, share_delivery_count_limit="2", **wrong)
            self.assertEqual(refusal.exception.args[0].code(), ck.KafkaError.INVALID_CONFIG)
        self.assertEqual(configs_of(admin, self.topic)["share.delivery.count.limit"].value, "5")
