"""What another region gets of transactions."""

from frames import batch
from groups_regions import KAFKA, NATIVE, level
from groups_wire import commit
from support import eventually, report
from transactions import Mixed, lines
from transactions_frames import ABORT, COMMIT, position


class Regions(Mixed):
    def in_eu(self):
        """All that eu has of partition 0, even for a consumer that reads uncommitted."""
        us, self.broker = self.broker, self.wire(KAFKA["eu"])
        stored = self.stored(committed=False)
        self.broker = us
        return stored

    def assert_is_level(self):
        level()
        for url in NATIVE.values():
            status = report("geo", "status", self.topic, url=url)
            self.assertEqual((status["gaps"], status["missing_messages"], status["problems"]), ([], 0, []))
            self.assertEqual([(it["messages"], it["gap_messages"]) for it in status["links"]], [(0, 0)])

    def test_only_committed_messages_cross(self):
        undecided = self.mix()
        eventually("the decided messages had crossed", lambda: self.in_eu() == self.EARLY)
        self.send([b"eu"], self.producer(bootstrap_servers=KAFKA["eu"]), partition=0)
        self.assertEqual(lines("read", self.topic, url=NATIVE["eu"]), [*self.EARLY, b"eu"])
        undecided.finish(ABORT)
        self.assert_is_level()
        self.assertEqual(self.in_eu(), [*self.EARLY, b"eu", *self.LATE])
        self.assertEqual(self.stored(), [*self.EARLY, *self.LATE, b"eu"])

        undecided.write(b"last")
        undecided.finish(COMMIT)
        self.assert_is_level()
        self.assertEqual(
            lines("read", self.topic, url=NATIVE["eu"]), [*self.EARLY, b"eu", *self.LATE, b"last"]
        )

    def test_acknowledgements_cross_around_aborted_messages(self):
        self.mix().finish(ABORT)
        self.assertEqual(self.consume(2), self.EARLY)
        self.assert_is_level()
        self.assertEqual(self.backlog(url=NATIVE["eu"]), 1)
        self.assertEqual(self.consume(1, url=NATIVE["eu"]), self.LATE)
        self.assert_is_level()
        self.assertEqual([self.backlog(url=url) for url in NATIVE.values()], [0, 0])

    def test_a_groups_offset_crosses_only_on_commit(self):
        self.produce(batch([b"a"] * 10))
        one, eu = self.transactor(), self.wire(KAFKA["eu"])
        commit(self.broker, self.topic, self.topic, {0: 1})
        for offset, outcome, before, after in ((3, COMMIT, 1, 3), (5, ABORT, 3, 3), (7, COMMIT, 3, 7)):
            one.stage(self.topic, offset)
            self.assert_is_level()
            self.assertEqual(position(eu, self.topic, self.topic), (0, before))
            one.finish(outcome)
            self.assert_is_level()
            self.assertEqual(position(eu, self.topic, self.topic), (0, after))

    def test_a_group_that_has_read_transactions_goes_on_in_the_other_region(self):
        one = self.mix()
        one.finish(ABORT)
        one.stage(self.topic, self.ends()[0])
        one.write(b"next")
        one.finish(COMMIT)
        self.assert_is_level()
        _, offset = position(self.wire(KAFKA["eu"]), self.topic, self.topic)
        reader = self.reader(offset, bootstrap_servers=KAFKA["eu"])
        self.assertEqual(self.receive(reader, 1)[0].value(), b"next")
