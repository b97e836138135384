import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** What a producer is told, and what becomes of its records. */
public final class Producing extends Script {
    @Override
    protected void run() throws Exception {
        ackLevels();
        fields();
        compression();
        keys();
        sizes();
        var unmade = new ProducerRecord<String, String>(name("unmade"), "a");
        see("the first record of a topic that nobody made", producer().send(unmade).get());
        var keyless = new ProducerRecord<String, String>(topic("table", 1, Map.of("cleanup.policy", "compact")).topic(), "a");
        seeOutcome("no key in a compacted topic", () -> producer().send(keyless).get());
        seeOutcome("a transactional id", () -> producer("transactional.id", name("id")).initTransactions());
    }

    private void ackLevels() throws Exception {
        TopicPartition partition = topic("acks");
        for (String acks : List.of("all", "1", "0")) {
            var record = new ProducerRecord<String, String>(partition.topic(), 0, 7L, null, acks);
            var stored = producer("acks", acks).send(record).get();
            see("the receipt with acks=" + acks, stored.offset() + " at " + stored.timestamp());
        }
        see("what each ack level stored", values(reader(partition), 3));
    }

    private void fields() throws Exception {
        TopicPartition partition = topic("fields");
        var producer = producer();
        var full = new ProducerRecord<>(partition.topic(), 0, Long.MAX_VALUE, "é", "value");
        full.headers().add("twice", new byte[] {1}).add("none", null).add("twice", new byte[0]).add("", new byte[] {-1});
        producer.send(full);
        producer.send(new ProducerRecord<>(partition.topic(), 0, 0L, "", ""));
        producer.send(new ProducerRecord<String, String>(partition.topic(), 0, 1L, null, null));
        for (var record : receive(reader(partition), 3)) {
            List<Object> fields = new ArrayList<>(Arrays.asList(record.key(), record.value(), record.timestamp()));
            fields.addAll(List.of(record.timestampType(), record.serializedKeySize(), record.serializedValueSize()));
            record.headers().forEach(header -> fields.add(header.key() + Arrays.toString(header.value())));
            see("the fields of record " + record.offset(), fields);
        }
    }

    private void compression() throws Exception {
        TopicPartition partition = topic("compression");
        for (String compression : List.of("none", "gzip", "snappy", "lz4", "zstd")) {
            sendBatch(partition, compression, 30, 10, 20);
        }
        see("a batch of each compression", values(reader(partition), 15));
    }

    private void keys() throws Exception {
        String topic = topic("keys", 3, Map.of()).topic();
        var producer = producer("batch.size", 200);
        for (int number = 0; number < 1000; number++) {
            producer.send(new ProducerRecord<>(topic, "key " + number % 10, "" + number));
        }
        producer.flush();
        for (int index = 0; index < 3; index++) {
            var partition = new TopicPartition(topic, index);
            var reader = reader(partition);
            List<String> values = values(reader, reader.endOffsets(List.of(partition)).get(partition).intValue());
            see("many small batches in partition " + index, values.size() + " with the hash " + values.hashCode());
        }
    }

    private void sizes() throws Exception {
        String topic = topic("sizes").topic();
        var producer = producer("max.request.size", 16 << 20);
        for (int thousands : new int[] {1000, 2000, 6000}) {
            var record = new ProducerRecord<String, String>(topic, "x".repeat(1000 * thousands));
            seeOutcome("a record of " + thousands + " kB", () -> producer.send(record).get());
        }
    }
}
