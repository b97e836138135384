"""Groups of the `consumer` protocol, through confluent-kafka."""

from collections import Counter

import confluent_kafka as ck
from confluent_kafka import ConsumerGroupState, ConsumerGroupType
from groups import Load, Member, progress, settle
from support import PATIENCE_S, Case, eventually, geminga, numbered, report


class Members(Case):
    def member(self, topics=None, **conf):
        return Member(self, topics, group_protocol="consumer", **conf)

    def test_only_the_partitions_that_move_are_given_up_and_nothing_comes_twice(self):
        geminga("topic", "create", self.topic, "--partitions", "6")
        load, members = Load(self, 6), []
        for _ in range(3):
            members.append(self.member())
            settle(members, 6)
            progress(members)
        self.assertEqual([len(it.revoked) for it in members], [4, 1, 0])

        admin = self.admin()
        described = admin.describe_consumer_groups([self.topic])[self.topic].result(PATIENCE_S)
        self.assertEqual(
            (described.type, described.partition_assignor), (ConsumerGroupType.CONSUMER, "uniform")
        )
        shares = [{it.partition for it in member.assignment.topic_partitions} for member in described.members]
        self.assertCountEqual(shares, [member.held for member in members])

        def is_listed(**only):
            listed = admin.list_consumer_groups(**only).result(PATIENCE_S).valid
            return self.topic in [it.group_id for it in listed]

        self.assertTrue(is_listed(types={ConsumerGroupType.CONSUMER}, states={ConsumerGroupState.STABLE}))
        self.assertFalse(
            is_listed(types={ConsumerGroupType.CLASSIC}) or is_listed(states={ConsumerGroupState.EMPTY})
        )

        members[0].stop()
        settle(members[1:], 6)
        sent = load.finish()
        eventually("all was committed", lambda: report("group", "describe", self.topic)["lag"] == 0)
        self.assertEqual(Counter(number for it in members for number in it.got), Counter(sent))
        self.assertEqual([error for member in members for error in member.errors], [])

    def test_a_pattern_finds_new_topics_and_partitions(self):
        base = self.topic
        geminga("topic", "create", f"{base}-1")
        geminga("produce", f"{base}-1", stdin=b"1\n")
        geminga("produce", f"other-{base}-1", stdin=b"9\n")
        member = self.member([f"^{base}-[0-9]"], group_remote_assignor="range")
        eventually("the first topic was read", lambda: member.got == [1])
        self.topic = f"{base}-2"
        geminga("topic", "create", self.topic)
        geminga("topic", "update", self.topic, "--partitions", "2")
        self.send(numbered([2]), partition=1)
        eventually("the new topic was read", lambda: member.got == [1, 2])
        self.assertEqual((report("group", "describe", base)["assignor"], member.revoked), ("range", []))

    def test_a_static_member_restarts_unnoticed_and_a_second_self_is_refused(self):
        geminga("topic", "create", self.topic, "--partitions", "4")
        first, other = self.member(group_instance_id="a"), self.member(group_instance_id="b")
        settle([first, other], 4)
        held, revoked = first.held, list(other.revoked)
        first.stop()
        second = self.member(group_instance_id="a")
        eventually("it had its partitions back", lambda: second.held == held)
        third = self.member(group_instance_id="a")
        eventually("the second self was refused", lambda: third.errors)
        self.assertIn("instance", third.errors[0].str().lower())
        self.assertEqual((second.held, other.revoked), (held, revoked))

    def test_a_group_changes_protocol_only_while_it_is_empty_and_keeps_its_commits(self):
        geminga("topic", "create", self.topic)
        for number, (protocol, other) in enumerate(
            [("classic", "consumer"), ("consumer", "classic"), ("classic", None)]
        ):
            self.send(numbered([number]))
            member = Member(self, group_protocol=protocol)
            eventually(
                "it went on from the commit", lambda member=member, number=number: member.got == [number]
            )
            self.assertEqual(report("group", "describe", self.topic)["protocol"], protocol)
            if other:
                stranger = Member(self, group_protocol=other)
                eventually("the other protocol was refused", lambda stranger=stranger: stranger.errors)
                stranger.stop()
            member.stop()

    def test_an_unknown_assignor_is_refused(self):
        geminga("topic", "create", self.topic)
        member = self.member(group_remote_assignor="sticky")
        eventually("it was refused", lambda: member.errors)
        self.assertEqual(member.errors[0].code(), ck.KafkaError._FATAL)
        self.assertIn("assignor", member.errors[0].str().lower())
