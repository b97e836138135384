"""Transactions request by request, against Kafka's own schemas."""

import time

from frames import batch, values
from groups_wire import commit
from kafka.protocol import admin
from kafka.protocol.consumer import ListOffsetsRequest
from kafka.protocol.metadata import ApiVersionsRequest
from support import eventually, geminga, report
from transactions_frames import ABORT, COMMIT, TransactionCase, Transactor


class Classic(TransactionCase):
    def test_every_version_of_every_call(self):
        for version in range(6):
            one = Transactor(self.wire(), f"{self.topic}{version}", self.topic)
            codes = [
                one.init(version=version),
                *one.add(0, version=min(version, 3)),
                one.produce(b"%d" % version, version=6 + version),
                one.add_offsets(self.topic, min(version, 4)),
                one.commit_offset(self.topic, version + 1, min(version, 4)),
                one.end(COMMIT, min(version, 4)),
            ]
            self.assertEqual((codes, one.epoch), ([0] * 6, 0), version)
            one.wait_for(COMMIT)
            self.assertEqual(self.position(), (0, version + 1))
        self.assertEqual(b"".join(self.stored()), b"012345")

    def test_the_oldest_open_transaction_sets_the_stable_offset(self):
        first, second = self.transactor("1"), self.transactor("2")
        self.produce(batch([b"before"]))
        first.write(b"first")
        self.produce(batch([b"plain"]))
        second.write(b"second")
        second.finish(COMMIT)
        self.assertEqual((self.ends(), self.stored()), ((1, 5), [b"before"]))
        self.assertEqual(self.stored(committed=False), [b"before", b"first", b"plain", b"second"])
        [beyond] = self.fetch({0: 3}, isolation_level=1)
        self.assertEqual((beyond.error_code, values(beyond)), (0, []))
        first.finish(ABORT)
        self.assertEqual((self.ends(), self.stored()), ((6, 6), [b"before", b"plain", b"second"]))

    def test_a_waiting_fetch_is_answered_by_the_commit(self):
        one = self.transactor()
        one.write(b"a")
        sent = self.broker.send(self.fetch_request({0: 0}, isolation_level=1, max_wait_ms=600_000), 11)
        one.finish(COMMIT)
        self.assertEqual(values(self.broker.receive(sent).responses[0].partitions[0]), [b"a"])

    def test_an_end_can_be_repeated_and_not_reversed(self):
        one = self.transactor()
        self.assertEqual([one.end(COMMIT), one.end(ABORT)], [48, 48])
        for outcome in (COMMIT, ABORT):
            one.write(b"%d" % outcome)
            self.assertEqual([one.end(it) for it in (outcome, outcome, not outcome, outcome)], [0, 0, 48, 0])
        one.wait_for(ABORT)
        self.assertEqual((self.stored(), self.ends()), ([b"1"], (4, 4)))

    def test_a_repeated_batch_is_stored_once(self):
        one = self.transactor()
        again = one.twin()
        one.write(b"a")
        self.assertEqual(again.produce(b"a"), 0)
        one.finish(COMMIT)
        self.assertEqual(self.stored(), [b"a"])

    def test_an_end_that_was_delayed_in_an_older_connection_closes_it(self):
        one = self.transactor()
        one.write(b"first")
        delayed, one.wire = one.wire, self.wire()
        one.finish(COMMIT)
        one.write(b"half of the second")
        delayed.send(one.end_request(COMMIT), 3)
        self.assertIsNone(delayed.frame())
        one.finish(ABORT)
        self.assertEqual(self.stored(), [b"first"])

    def test_a_batch_outside_its_transaction_is_refused(self):
        one = self.transactor()
        self.assertEqual(one.produce(b"before the beginning"), 48)
        one.write(b"a")
        self.assertEqual([one.produce(b"not added", partition=1, version=it) for it in (10, 11)], [48, 120])
        one.finish(COMMIT)
        self.assertEqual([one.produce(b"after the end", version=it) for it in (10, 11)], [48, 120])
        self.assertEqual([self.stored(it, committed=False) for it in (0, 1)], [[b"a"], []])
        self.assertEqual(self.ends(), (2, 2))
        one.write(b"b")
        one.finish(COMMIT)
        self.assertEqual(self.stored(), [b"a", b"b"])

    def test_a_batch_that_was_delayed_in_an_older_connection_does_not_join_the_next_transaction(self):
        one = self.transactor()
        one.write(b"aborted")
        delayed, one.wire = one.twin(), self.wire()
        one.finish(ABORT)
        one.write(b"next", partition=1)
        self.assertEqual(one.add(0), [0])
        # It may be refused, or have its connection closed.
        delayed.wire.send(delayed.produce_request([b"the rest of the aborted"]), 9)
        delayed.wire.frame()
        one.finish(COMMIT)
        self.assertEqual([self.stored(0), self.stored(1)], [[], [b"next"]])

    def test_a_plain_batch_of_a_producer_in_a_transaction_is_refused(self):
        one = self.transactor()
        one.write(b"a")
        self.assertEqual(self.produce(batch([b"plain"], one.id, one.epoch, 1))[0], 48)

    def test_partitions_are_added_all_or_none(self):
        one = self.transactor()
        self.assertEqual(one.add(-1, 0, 3), [3, 55, 3])
        self.assertEqual(one.describe().transaction_state, "Empty")

    def test_a_new_producer_aborts_and_fences_the_old(self):
        old = self.transactor()
        old.write(b"old")
        old.stage(self.topic, 1)
        new = self.transactor()
        self.assertEqual((new.id, new.epoch > old.epoch), (old.id, True))
        self.assertEqual((self.ends(), self.position()), ((2, 2), (0, -1)))
        self.assertEqual([old.produce(b"late"), old.commit_offset(self.topic, 1)], [47, 47])
        for version, code in ((1, 47), (2, 90)):
            codes = [*old.add(0, version=version), old.add_offsets("g", version), old.end(COMMIT, version)]
            self.assertEqual([*codes, old.init(version=version + 2)], [code] * 4)
        old.id += 1
        self.assertEqual([*old.add(0), old.end(COMMIT)], [49, 49])
        new.write(b"new")
        new.finish(COMMIT)
        self.assertEqual(self.stored(), [b"new"])

    def test_a_producer_gets_one_new_epoch_however_often_it_asks(self):
        one = self.transactor()
        one.write(b"a")
        again = one.twin()
        self.assertEqual([one.init(), again.init()], [0, 0])
        self.assertEqual((again.who(), one.epoch), (one.who(), 1))
        self.assertEqual((self.ends(), self.stored()), ((2, 2), []))

    def test_flink_commits_from_a_new_process_and_may_do_so_twice(self):
        one = self.transactor(timeout_ms=3_600_000)
        one.write(b"a")
        one.wire.close()
        for _ in range(2):
            one.twin(self.wire()).finish(COMMIT)
        self.assertEqual((self.stored(), self.ends()), ([b"a"], (2, 2)))
        # That is how it tells the ids that it has used from those that it has not.
        self.assertEqual([self.transactor().epoch, self.transactor("unused").epoch], [1, 0])


class Second(TransactionCase):
    def test_the_feature_is_finalized(self):
        reply = self.broker.call(
            ApiVersionsRequest(client_software_name="wire", client_software_version="1"), 3
        )
        self.assertIn(
            ("transaction.version", 2), [(it.name, it.max_version_level) for it in reply.finalized_features]
        )
        self.assertGreaterEqual(reply.finalized_features_epoch, 0)

    def test_writes_add_their_partitions_and_each_end_raises_the_epoch(self):
        one = self.transactor(second=True)
        for epoch, outcome in enumerate((COMMIT, ABORT, COMMIT), 1):
            one.stage(self.topic, epoch)
            for partition in (0, 1):
                one.write(b"%d" % epoch, partition=partition)
            self.assertEqual((one.end(outcome), one.epoch), (0, epoch))
        one.wait_for(COMMIT)
        self.assertEqual([self.stored(0), self.stored(1), self.position()], [[b"1", b"3"]] * 2 + [(0, 3)])

    def test_an_end_one_epoch_behind_is_a_repeat(self):
        one = self.transactor(second=True)
        for outcome in (COMMIT, ABORT):
            one.write(b"%d" % outcome)
            again = one.twin()
            self.assertEqual([one.end(outcome), again.end(not outcome), again.end(outcome)], [0, 48, 0])
            self.assertEqual(again.who(), one.who())

    def test_with_nothing_open_only_an_abort_succeeds(self):
        one = self.transactor(second=True)
        again = one.twin()
        self.assertEqual([one.end(COMMIT), one.end(ABORT), again.end(ABORT)], [48, 0, 0])
        self.assertEqual([one.epoch, again.epoch], [1, 1])

    def test_no_delayed_request_touches_the_next_transaction(self):
        one = self.transactor(second=True)
        one.write(b"first")
        late = one.twin()
        one.finish(COMMIT)
        self.assertEqual([late.produce(b"late", partition=it) for it in (0, 1)], [47, 47])
        self.assertEqual(one.describe().transaction_state, "CompleteCommit")
        one.write(b"second")
        codes = [late.produce(b"late"), late.commit_offset(self.topic, 1), late.end(COMMIT), late.end(ABORT)]
        self.assertEqual(codes, [47, 47, 90, 90])
        self.assertEqual((one.describe().transaction_state, self.stored()), ("Ongoing", [b"first"]))
        one.finish(COMMIT)
        self.assertEqual((self.stored(), self.position()), ([b"first", b"second"], (0, -1)))

    def test_a_new_epoch_starts_at_sequence_zero(self):
        one = self.transactor(second=True)
        one.write(b"a")
        one.finish(COMMIT)
        one.sequences = {0: 1}
        self.assertEqual(one.produce(b"b"), 45)


class Offsets(TransactionCase):
    def setUp(self):
        super().setUp()
        self.produce(batch([b"a"] * 10))

    def test_a_pending_offset_is_unstable_until_its_outcome(self):
        one = self.transactor()
        commit(self.broker, self.topic, self.topic, {0: 1})
        for offset, outcome, before, after in ((2, ABORT, 1, 1), (3, COMMIT, 1, 3)):
            one.stage(self.topic, offset)
            self.assertEqual([self.position(), self.position(stable=False)], [(88, -1), (0, before)])
            one.finish(outcome)
            self.assertEqual(self.position(), (0, after))

    def test_the_offset_that_was_written_later_wins(self):
        one = self.transactor()
        one.stage(self.topic, 5)
        commit(self.broker, self.topic, self.topic, {0: 2})
        one.finish(COMMIT)
        self.assertEqual(self.position(), (0, 2))

    def test_an_offset_needs_a_transaction_and_a_member_that_is_known(self):
        one = self.transactor()
        self.assertEqual([one.commit_offset(self.topic, 1), one.add_offsets(self.topic)], [48, 0])
        commit(self.broker, self.topic, self.topic, {0: 2})
        self.assertEqual(one.commit_offset(self.topic, 1, generation_id=1, member_id="nobody"), 25)
        one.finish(COMMIT)
        self.assertEqual([one.commit_offset(self.topic, 1), self.position()], [48, (0, 2)])


class Administration(TransactionCase):
    def listed(self, states=(), ids=(), duration_ms=-1):
        request = admin.ListTransactionsRequest(
            state_filters=list(states), producer_id_filters=list(ids), duration_filter=duration_ms
        )
        reply = self.broker.call(request, 1)
        self.assertEqual(
            (reply.error_code, reply.unknown_state_filters), (0, [it for it in states if it == "Odd"])
        )
        ours = [it for it in reply.transaction_states if it.transactional_id.startswith(self.topic)]
        return {it.transactional_id.removeprefix(self.topic): it.transaction_state for it in ours}

    def test_the_command_line_lists_and_aborts_a_transaction(self):
        one = self.transactor()
        one.write(b"a")
        self.produce(batch([b"plain"]))
        [listed] = [it for it in report("transaction", "list") if it["transactional_id"] == self.topic]
        self.assertEqual((listed["stage"], self.ends()), ("open", (0, 2)))
        geminga("transaction", "abort", listed["id"])
        one.wait_for(ABORT)
        self.assertEqual((self.stored(), one.end(COMMIT)), ([b"plain"], 90))

    def test_the_largest_timestamp_is_found_while_a_transaction_is_open(self):
        self.produce(batch([b"plain"]))
        self.transactor().write(b"undecided")
        topic = ListOffsetsRequest.ListOffsetsTopic
        wanted = topic(
            name=self.topic, partitions=[topic.ListOffsetsPartition(partition_index=0, timestamp=-3)]
        )
        request = ListOffsetsRequest(replica_id=-1, isolation_level=1, topics=[wanted])
        self.assertEqual(self.broker.call(request, 7).topics[0].partitions[0].offset, 0)

    def test_undecided_messages_count_for_no_backlog_quota(self):
        geminga("subscription", "create", self.topic, "s")
        geminga("topic", "update", self.topic, "--backlog-size", "1KiB")
        one = self.transactor()
        for _ in range(5):
            one.write(bytes(1000))
        one.finish(COMMIT)
        self.assertEqual(len(self.stored()), 5)

    def test_a_commit_reaches_a_topic_that_comes_back_from_the_trash(self):
        one = self.transactor()
        one.write(b"a")
        geminga("topic", "delete", self.topic)
        one.finish(COMMIT)
        self.transactor()
        geminga("trash", "restore", self.topic)
        eventually("the partition asked for the outcome", lambda: self.ends() == (2, 2))
        self.assertEqual(self.stored(), [b"a"])

    def test_transactions_are_described_and_listed(self):
        empty, busy, done = (self.transactor(it) for it in ("empty", "busy", "done"))
        done.write(b"a")
        done.finish(COMMIT)
        before = int(1000 * time.time())
        busy.write(b"b")
        busy.add(2)
        found = busy.describe()
        self.assertEqual(
            (found.producer_id, found.producer_epoch, found.transaction_timeout_ms), (busy.id, 0, 60_000)
        )
        self.assertEqual([(it.topic, it.partitions) for it in found.topics], [(self.topic, [0, 2])])
        # The node counts on from its start in whole milliseconds, so its clock is not quite this one.
        self.assertAlmostEqual(
            found.transaction_start_time_ms, before, delta=1000 * time.time() - before + 100
        )
        self.assertEqual(Transactor(self.broker, "unknown", self.topic).describe().error_code, 105)

        self.assertEqual(self.listed(), {"empty": "Empty", "busy": "Ongoing", "done": "CompleteCommit"})
        self.assertEqual(self.listed(states=["Ongoing", "Odd"]), {"busy": "Ongoing"})
        self.assertEqual(self.listed(ids=[empty.id]), {"empty": "Empty"})
        self.assertEqual(self.listed(duration_ms=600_000), {})

        asked = admin.DescribeProducersRequest.TopicRequest(name=self.topic, partition_indexes=[0])
        [partition] = self.broker.call(admin.DescribeProducersRequest(topics=[asked]), 0).topics[0].partitions
        starts = {it.producer_id: it.current_txn_start_offset for it in partition.active_producers}
        self.assertEqual(starts, {done.id: -1, busy.id: 2})

    def test_an_abort_in_one_partition_aborts_the_whole_transaction(self):
        one = self.transactor()
        for partition in (0, 1):
            one.write(b"a", partition=partition)
        self.produce(batch([b"plain"]), 1)
        self.assertEqual([one.force(COMMIT), one.force(ABORT), one.force(ABORT)], [42, 0, 0])
        one.wait_for(ABORT)
        self.assertEqual([self.stored(0), self.stored(1), one.end(COMMIT)], [[], [b"plain"], 90])

    def test_a_transaction_ends_though_one_of_its_topics_is_deleted(self):
        one = self.transactor()
        one.write(b"kept")
        one.topic = f"{self.topic}-gone"
        geminga("topic", "create", one.topic)
        one.write(b"gone")
        geminga("topic", "delete", one.topic, "--json")
        one.finish(COMMIT)
        self.assertEqual(self.stored(), [b"kept"])

    def test_ids_and_time_outs_have_limits(self):
        def code(name, timeout_ms):
            return Transactor(self.broker, name, self.topic).init(timeout_ms)

        self.assertEqual([code("t", it) for it in (-1, 0, 1, 3_600_000, 3_600_001)], [50, 50, 0, 0, 50])
        self.assertEqual([code("t" * it, 1000) for it in (0, 255, 256)], [42, 0, 42])

    def test_a_transaction_has_at_most_ten_thousand_partitions(self):
        one = self.transactor()
        self.assertEqual(one.add(0), [0])
        one.topic = f"{self.topic}-wide"
        geminga("topic", "create", one.topic, "--partitions", "10000")
        self.assertEqual(set(one.add(*range(10_000))), {44})
        self.assertEqual([it.topic for it in one.describe().topics], [self.topic])
