"""Transactions while a server crashes."""

from frames import batch
from support import ask, eventually
from transactions import Mixed, exported, lines
from transactions_frames import ABORT, COMMIT, position


class Restart(Mixed):
    def restart(self, moment, *transactors):
        ask(f"restart the server {moment}")
        self.broker = self.wire()
        for transactor in transactors:
            transactor.wire = self.wire()

    def assert_all_read(self, expected):
        self.assertEqual([self.stored(), lines("read", self.topic), exported(self.topic)], [expected] * 3)

    def test_open_and_decided_transactions_outlast_crashes(self):
        undecided, resumed = self.mix(), self.transactor("resumed", second=True)
        undecided.stage(f"{self.topic}-aborted", 1)
        resumed.write(b"before", partition=1)
        resumed.stage(self.topic, 3)
        self.restart("with transactions open", undecided, resumed)
        self.assert_all_read(self.EARLY)
        self.assertEqual([self.stored(1), self.position()], [[], (88, -1)])

        resumed.write(b"after", partition=1)
        again = resumed.twin()
        # The partitions may not have been told by the time of the crash.
        self.assertEqual([undecided.end(ABORT), resumed.end(COMMIT)], [0, 0])
        self.restart("with transactions decided", undecided, again)
        eventually("the commit was read", lambda: self.stored(1) == [b"before", b"after"])
        again.finish(COMMIT)
        self.assertEqual((again.who(), self.position()), (resumed.who(), (0, 3)))
        self.assertEqual(undecided.end(COMMIT), 48)
        undecided.wait_for(ABORT)
        self.assertEqual(position(self.broker, f"{self.topic}-aborted", self.topic), (0, -1))
        everything = [*self.EARLY, *self.LATE, b"before", b"after"]
        self.assertEqual(self.stored(), self.EARLY + self.LATE)
        for got in (lines("read", self.topic), exported(self.topic), self.consume(5)):
            self.assertCountEqual(got, everything)
        self.assertEqual(self.backlog(), 0)

    def test_a_transaction_times_out_though_its_producer_never_comes_back(self):
        self.transactor(timeout_ms=3000).write(b"abandoned")
        self.produce(batch([b"plain"]))
        self.restart("with a transaction abandoned")
        self.assertEqual(lines("read", self.topic, "--follow", "-n", "1"), [b"plain"])
