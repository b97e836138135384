"""What a share group gets in one region of what it has handled in another."""

from confluent_kafka import AcknowledgeType
from groups_regions import KAFKA, NATIVE, level
from share_frames import starts
from shares import Shares, configs_of, configure, counted
from support import eventually, geminga, numbered


class Regions(Shares):
    def start_at_the_oldest(self):
        configure(self, self.topic, share_auto_offset_reset="earliest")
        admin = self.admin(bootstrap_servers=KAFKA["eu"])
        eventually(
            "eu had the config",
            lambda: configs_of(admin, self.topic)["share.auto.offset.reset"].value == "earliest",
        )

    def publish(self, region, numbers):
        self.send(numbered(numbers), self.producer(bootstrap_servers=KAFKA[region]))
        level()

    def handle(self, region, count, kept=()):
        """Has one member take so many different messages and leave. It releases those that are `kept`."""
        member = self.sharer(bootstrap_servers=KAFKA[region])

        def verdict(message):
            return AcknowledgeType.RELEASE if int(message.value()) in kept else AcknowledgeType.ACCEPT

        got = {}
        while len(got) < count:
            got |= dict(counted(self.work(member, 1, verdict)))
        member.close()
        level()
        return list(got)

    def test_acknowledgements_cross_one_by_one(self):
        geminga("topic", "create", self.topic)
        self.start_at_the_oldest()
        configure(self, self.topic, share_delivery_count_limit="1000")
        # Offsets differ between the regions, since these stay in us.
        geminga("produce", self.topic, "--regions", "us", stdin=b"1000\n1001\n")
        self.publish("us", range(50))
        self.publish("eu", range(50, 100))
        kept = [0, 7, 8, 49, 51, 98]
        self.assertCountEqual(self.handle("us", 102, kept), [*range(100), 1000, 1001])
        self.assertEqual([self.lag(NATIVE[region]) for region in ("us", "eu")], [6, 6])

        # A consumer group would now get all hundred again, since its position is the first.
        self.assertCountEqual(self.handle("eu", 6, kept=[8]), kept)
        self.assertEqual(starts(self.wire(), self.topic), {(self.topic, 0): (10, 1)})

        geminga("group", "reset", self.topic, "--to", "earliest", url=NATIVE["eu"])
        level()
        self.assertEqual([self.lag(NATIVE[region]) for region in ("us", "eu")], [102, 100])
        geminga("group", "delete", self.topic)
        level()
        self.assertEqual(starts(self.wire(KAFKA["eu"]), self.topic), {})

    def test_a_group_that_began_at_the_end_misses_nothing_in_the_other_region(self):
        geminga("topic", "create", self.topic)
        self.publish("us", range(5))
        member = self.sharer()

        def has_crossed():
            self.assertEqual(len(member.poll(0.05)), 0)
            return starts(self.wire(KAFKA["eu"]), self.topic) == {(self.topic, 0): (5, 0)}

        eventually("its start had crossed", has_crossed)
        member.close()
        self.publish("eu", range(5, 10))
        self.assertEqual(self.handle("eu", 5), list(range(5, 10)))

    def test_a_local_group_reads_everything_in_each_region(self):
        geminga("topic", "create", self.topic, "--local-groups", "*")
        self.start_at_the_oldest()
        self.publish("us", range(10))
        for region in ("us", "eu"):
            self.assertEqual(self.handle(region, 10), list(range(10)))
