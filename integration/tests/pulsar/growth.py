"""The official client while its topic gains partitions. It looks for those only once a minute."""

import os
import subprocess

from support import PATIENCE_S, Case, data, geminga, numbered, receive, send_batch

LOOK_INTERVAL_S = 60


def refusal(*arguments):
    command = [os.environ["GEMINGA"], *arguments, "--url", os.environ["NATIVE_URL"]]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    assert ended.returncode != 0, f"{arguments} was accepted"
    return ended.stderr


class Growth(Case):
    def test_a_topic_grows_only_once_its_consumers_can_follow(self):
        consumer, producer = self.subscribe(), self.producer()
        self.assertIn("--partitions 1", refusal("topic", "update", self.topic, "--partitions", "4"))
        geminga("topic", "update", self.topic, "--partitions", "1")
        consumer.close()
        consumer = self.subscribe()
        geminga("topic", "update", self.topic, "--partitions", "4")
        send_batch(self.producer(), numbered(range(40)))
        received = [consumer.receive((LOOK_INTERVAL_S + PATIENCE_S) * 1000) for _ in range(40)]
        self.assertCountEqual(data(received), numbered(range(40)))
        producer.send(b"from before")
        self.assertEqual(data(receive(consumer, 1)), [b"from before"])
