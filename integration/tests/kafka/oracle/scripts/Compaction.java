import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.stream.LongStream;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** A compacted topic's configs, and its log before and after. */
public final class Compaction extends Script {
    private static final List<String> CONFIGS = List.of(
            "cleanup.policy",
            "delete.retention.ms",
            "min.compaction.lag.ms",
            "max.compaction.lag.ms",
            "min.cleanable.dirty.ratio");
    /** Each is a codec and one batch's records. A key alone is a tombstone. Offsets 2, 6, 7, 9, 10 and 11 are latest. */
    private static final List<String> BATCHES =
            List.of("lz4 a=1 b=1 f=1 c=1", "none a=2", "none d=1 d=2", "gzip b e=1 c=2", "zstd a=3 e=2");
    private static final int RECORDS = 12;
    private static final int KEYS = 6;
    /** Kafka ends a segment only when a record comes, so records of this key go on coming. None is reported. */
    private static final String TICK = "tick";

    /** The timestamp of offset 0. Each later one of {@link #BATCHES} is 10 ms more. */
    private final long firstTime = System.currentTimeMillis() - 1000;
    private KafkaProducer<String, String> ticker;
    private KafkaConsumer<String, String> scanner;
    private int topics;

    @Override
    protected void run() throws Exception {
        ticker = producer();
        scanner = consumer();
        configs();
        keys();

        TopicPartition young = filled("young", "min.compaction.lag.ms=3600000 max.compaction.lag.ms=3600000");
        TopicPartition kept = filled("kept", "");
        TopicPartition brief = filled("brief", "delete.retention.ms=500");
        TopicPartition both = filled("both", "cleanup.policy=compact,delete");
        TopicPartition late = filled("late", "min.cleanable.dirty.ratio=1 segment.ms=3600000");
        TopicPartition turned = filled("turned", "cleanup.policy=delete");
        alter(turned, "cleanup.policy", "compact", AlterConfigOp.OpType.SET);

        see("the log within delete.retention.ms", compactedTo(KEYS, kept, young));
        see("the log after delete.retention.ms", compactedTo(KEYS - 1, brief, young));
        see("the log with compact,delete", compactedTo(KEYS, both, young));
        see("the log after max.compaction.lag.ms, though it is never dirty enough", compactedTo(KEYS, late, young));
        see("the log of a topic that became compacted", compactedTo(KEYS, turned, young));
        see("the log within min.compaction.lag.ms", log(young));
        see("the log once more within delete.retention.ms", log(kept));
        holes("with a tombstone", kept);
        holes("with none", brief);

        seeOutcome("deleting records with compact,delete", () -> deleteBelow(both, 4));
        see("the start and the log after that", offset(both, OffsetSpec.earliest()) + " " + log(both));
    }

    private void configs() throws Exception {
        see("the defaults", described(topic("plain")));
        TopicPartition table = topic("table", 1, Map.of("cleanup.policy", "compact"));
        see("the defaults with compact", described(table));
        for (String configs : List.of(
                "cleanup.policy=compact,delete",
                "cleanup.policy=compact delete.retention.ms=0 min.cleanable.dirty.ratio=0",
                "cleanup.policy=compact min.compaction.lag.ms=5 max.compaction.lag.ms=5 min.cleanable.dirty.ratio=1",
                "cleanup.policy=compact max.compaction.lag.ms=9223372036854775807 min.cleanable.dirty.ratio=0.25",
                "min.cleanable.dirty.ratio=0.125",
                "delete.retention.ms=7 min.compaction.lag.ms=8 max.compaction.lag.ms=9 min.cleanable.dirty.ratio=0.01")) {
            see("described, " + configs, described(topic("c" + topics++, 1, parse(configs))));
        }
        for (String configs : List.of(
                "cleanup.policy=delete,compact",
                "cleanup.policy=shrink",
                "delete.retention.ms=-1",
                "delete.retention.ms=soon",
                "min.compaction.lag.ms=-1",
                "max.compaction.lag.ms=0",
                "max.compaction.lag.ms=-1",
                "min.compaction.lag.ms=6 max.compaction.lag.ms=5",
                "min.cleanable.dirty.ratio=-0.1",
                "min.cleanable.dirty.ratio=1.1",
                "min.cleanable.dirty.ratio=half")) {
            seeOutcome("created with " + configs, () -> topic("c" + topics++, 1, parse(configs)));
        }

        change(table, "max.compaction.lag.ms", "5000", AlterConfigOp.OpType.SET);
        seeOutcome(
                "raising the least lag above the most",
                () -> alter(table, "min.compaction.lag.ms", "5001", AlterConfigOp.OpType.SET));
        change(table, "cleanup.policy", "delete", AlterConfigOp.OpType.APPEND);
        change(table, "max.compaction.lag.ms", null, AlterConfigOp.OpType.DELETE);
        change(table, "cleanup.policy", "compact", AlterConfigOp.OpType.SUBTRACT);
    }

    private void keys() throws Exception {
        String topic = topic("keys", 1, Map.of("cleanup.policy", "compact,delete")).topic();
        seeOutcome("an empty key", () -> ticker.send(new ProducerRecord<>(topic, "", "v")).get());
        var batcher = producer("linger.ms", 60_000, "compression.type", "lz4");
        var keyed = batcher.send(new ProducerRecord<>(topic, "k", "v"));
        var keyless = batcher.send(new ProducerRecord<>(topic, "v"));
        batcher.flush();
        seeOutcome("no key", keyless::get);
        seeOutcome("a key in the same batch", keyed::get);
    }

    private void holes(String which, TopicPartition partition) throws Exception {
        long last = tick(partition);
        see("the start " + which, offset(partition, OffsetSpec.earliest()));
        see("the end, from the last record " + which, offset(partition, OffsetSpec.latest()) - last);

        var strict = reader(partition, "auto.offset.reset", "none");
        List<Long> firsts = new ArrayList<>();
        for (long offset = 0; offset < RECORDS; offset++) {
            strict.seek(partition, offset);
            firsts.add(receive(strict, 1).get(0).offset());
        }
        see("the first record from each offset " + which, firsts);

        var byTime = LongStream.range(0, RECORDS)
                .mapToObj(offset -> strict.offsetsForTimes(Map.of(partition, firstTime + 10 * offset)).get(partition))
                .map(first -> first.offset() + "@" + (first.timestamp() - firstTime));
        see("the first record from each one's time " + which, byTime.toList());

        String group = partition.topic() + "-group";
        admin.alterConsumerGroupOffsets(group, Map.of(partition, new OffsetAndMetadata(4))).all().get();
        var member = consumer("group.id", group, "auto.offset.reset", "none", "max.partition.fetch.bytes", 1);
        member.subscribe(List.of(partition.topic()));
        see("a group that had committed in a hole " + which, text(receive(member, 4).subList(0, 4)));
    }

    /** A topic that has {@link #BATCHES}, and is compacted eagerly unless these configs say otherwise. */
    private TopicPartition filled(String own, String configs) throws Exception {
        String eager = "cleanup.policy=compact segment.ms=100 max.compaction.lag.ms=500 min.cleanable.dirty.ratio=0 ";
        TopicPartition partition = topic(own, 1, parse(eager + configs));
        long time = firstTime;
        for (String batch : BATCHES) {
            List<String> words = List.of(batch.split(" "));
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            try (var producer = producer("linger.ms", 60_000, "compression.type", words.get(0))) {
                for (String word : words.subList(1, words.size())) {
                    String[] parts = word.split("=");
                    String value = parts.length > 1 ? parts[1] : null;
                    var record = new ProducerRecord<>(partition.topic(), 0, time, parts[0], value);
                    record.headers().add("h", word.getBytes(StandardCharsets.UTF_8));
                    sent.add(producer.send(record));
                    time += 10;
                }
            }
            for (var confirmation : sent) {
                confirmation.get();
            }
        }
        return partition;
    }

    /** Waits until a log has at most so many records. The bystander gets as many chances to be compacted. */
    private List<String> compactedTo(int records, TopicPartition partition, TopicPartition bystander) throws Exception {
        until(partition + " was compacted", () -> {
            tick(bystander);
            tick(partition);
            return log(partition).size() <= records;
        });
        return log(partition);
    }

    private long tick(TopicPartition partition) throws Exception {
        return ticker.send(new ProducerRecord<>(partition.topic(), TICK, "")).get().offset();
    }

    private List<String> log(TopicPartition partition) throws Exception {
        scanner.assign(List.of(partition));
        scanner.seekToBeginning(List.of(partition));
        List<ConsumerRecord<String, String>> records = new ArrayList<>();
        until(partition + " was read", () -> {
            scanner.poll(POLL).forEach(records::add);
            return scanner.position(partition) >= RECORDS;
        });
        return text(records.stream().filter(record -> !record.key().equals(TICK)).toList());
    }

    /** Each as OFFSET@TIME KEY=VALUE (HEADER). */
    private List<String> text(List<ConsumerRecord<String, String>> records) {
        return records.stream()
                .map(record -> "%d@%d %s=%s (%s)".formatted(
                        record.offset(),
                        record.timestamp() - firstTime,
                        record.key(),
                        record.value(),
                        new String(record.headers().lastHeader("h").value(), StandardCharsets.UTF_8)))
                .toList();
    }

    private void deleteBelow(TopicPartition partition, long offset) throws Exception {
        admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(offset))).all().get();
    }

    /** Of two values for one name, the later counts. */
    private static Map<String, String> parse(String configs) {
        Map<String, String> parsed = new HashMap<>();
        for (String config : configs.trim().split(" ")) {
            parsed.put(config.split("=")[0], config.split("=")[1]);
        }
        return parsed;
    }

    private static ConfigResource resource(TopicPartition partition) {
        return new ConfigResource(ConfigResource.Type.TOPIC, partition.topic());
    }

    /** The values of {@link #CONFIGS}, with a star on those that the topic sets itself. */
    private List<String> described(TopicPartition partition) throws Exception {
        var all = admin.describeConfigs(List.of(resource(partition))).all().get().get(resource(partition));
        var own = ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG;
        return CONFIGS.stream()
                .map(all::get)
                .map(it -> it == null ? "none" : it.value() + (it.source() == own ? "*" : ""))
                .toList();
    }

    private void alter(TopicPartition partition, String name, String value, AlterConfigOp.OpType how) throws Exception {
        var change = new AlterConfigOp(new ConfigEntry(name, value), how);
        admin.incrementalAlterConfigs(Map.of(resource(partition), List.of(change))).all().get();
    }

    /** Alters a config, and reports the configs once that shows. */
    private void change(TopicPartition partition, String name, String value, AlterConfigOp.OpType how) throws Exception {
        List<String> before = described(partition);
        alter(partition, name, value, how);
        until(name + " changed", () -> !described(partition).equals(before));
        see("described after " + how + " " + name, described(partition));
    }
}
