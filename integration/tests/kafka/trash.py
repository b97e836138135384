"""DeleteTopics, sent to the wrong region."""

import os

from confluent_kafka import TopicPartition
from support import PATIENCE_S, Case, eventually, geminga, numbered, report


class Standby(Case):
    def test_a_deleted_topic_is_restored_with_its_commits_and_configs(self):
        standby, standby_url = os.environ["STANDBY_KAFKA_URL"], os.environ["STANDBY_NATIVE_URL"]
        self.create(config={"retention.ms": "123456789"})
        self.send(numbered(range(10)))
        self.reader().commit(offsets=[TopicPartition(self.topic, 0, 4)], asynchronous=False)

        self.admin(bootstrap_servers=standby).delete_topics([self.topic])[self.topic].result(PATIENCE_S)
        eventually("it was in the trash", lambda: len(report("trash", "list")) == 1)
        self.assertEqual(report("trash", "list")[0]["deleted_in"], "eu")
        self.assertNotIn(self.topic, self.admin().list_topics(timeout=PATIENCE_S).topics)

        geminga("trash", "restore", self.topic, url=standby_url)
        eventually("it was restored", lambda: report("trash", "list") == [])
        self.assertEqual(report("topic", "describe", self.topic)["policies"]["retention_ms"], 123456789)
        consumer = self.consumer()
        consumer.subscribe([self.topic])
        self.assertEqual([it.value() for it in self.receive(consumer, 6)], numbered(range(4, 10)))
        everything = self.receive(self.reader(bootstrap_servers=standby), 10)
        self.assertEqual([it.value() for it in everything], numbered(range(10)))
