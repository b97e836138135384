import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** Every topic config: what is accepted and echoed, the calls of Terraform and MirrorMaker, and what readers see. */
public final class Configs extends Script {
    private static final long HOUR = 3_600_000;
    /** A value other than the default, where Kafka takes one without more set-up. */
    private static final Map<String, String> ALL = parse("""
            cleanup.policy=delete,compact compression.gzip.level=5 compression.lz4.level=3 compression.type=zstd
            compression.zstd.level=7 delete.retention.ms=1 file.delete.delay.ms=2 flush.messages=3 flush.ms=4
            follower.replication.throttled.replicas=0:1,1:2 index.interval.bytes=5 leader.replication.throttled.replicas=*
            local.retention.bytes=6 local.retention.ms=7 max.compaction.lag.ms=9 max.message.bytes=10485760
            message.downconversion.enable=false message.format.version=3.0-IV1 message.timestamp.after.max.ms=10
            message.timestamp.before.max.ms=11 message.timestamp.difference.max.ms=12 message.timestamp.type=LogAppendTime
            min.cleanable.dirty.ratio=0.005 min.compaction.lag.ms=8 min.insync.replicas=1 preallocate=true
            remote.log.copy.disable=true remote.log.delete.on.disable=true remote.storage.enable=false
            retention.bytes=1000000000 retention.ms=86400000 segment.bytes=1048576 segment.index.bytes=1024
            segment.jitter.ms=13 segment.ms=3600000 unclean.leader.election.enable=true""");

    private int topics;

    @Override
    protected void run() throws Exception {
        for (ConfigEntry entry : described(topic("plain"))) {
            see("the default of " + entry.name(), entry.value() + " " + entry.type() + " " + entry.source());
        }
        terraform();
        mirrorMaker();
        for (String configs : List.of(
                "flush.ms=-1", "flush.messages=0", "preallocate=yes", "segment.index.bytes=3", "compression.type=brotli",
                "message.timestamp.type=createtime", "max.message.bytes=-1", "leader.replication.throttled.replicas=1",
                "message.timestamp.after.max.ms=-1", "spelling.cleanup.policy=compact", "max.message.bytes=20971521")) {
            seeOutcome("created with " + configs, () -> topicWith(configs));
        }
        sizes();
        times();
        compression();
    }

    /** It creates a topic, reads back what is set on it, and replaces the whole set. */
    @SuppressWarnings("deprecation")
    private void terraform() throws Exception {
        TopicPartition topic = topic("terraform", 1, ALL);
        see("all that was set", setOn(topic));
        var fewer = parse("flush.ms=5 retention.ms=-1 cleanup.policy=compact");
        var entries = fewer.entrySet().stream().map(it -> new ConfigEntry(it.getKey(), it.getValue())).toList();
        admin.alterConfigs(Map.of(resource(topic), new Config(entries))).all().get();
        until("the plan settled", () -> setOn(topic).equals(fewer));
    }

    /** It sets what the source has set, and deletes every other name. */
    private void mirrorMaker() throws Exception {
        TopicPartition topic = topic("mirror", 1, ALL);
        var source = parse("max.message.bytes=2000000 segment.jitter.ms=1 cleanup.policy=compact");
        List<AlterConfigOp> edits = new ArrayList<>();
        for (String name : ALL.keySet()) {
            var operation = source.containsKey(name) ? AlterConfigOp.OpType.SET : AlterConfigOp.OpType.DELETE;
            edits.add(new AlterConfigOp(new ConfigEntry(name, source.get(name)), operation));
        }
        admin.incrementalAlterConfigs(Map.of(resource(topic), edits)).all().get();
        until("the configs were in step", () -> setOn(topic).equals(source));

        String throttled = "leader.replication.throttled.replicas";
        for (String more : List.of("0:1", "0:1,0:2")) {
            var append = new AlterConfigOp(new ConfigEntry(throttled, more), AlterConfigOp.OpType.APPEND);
            admin.incrementalAlterConfigs(Map.of(resource(topic), List.of(append))).all().get();
            until(more + " was appended", () -> more.equals(setOn(topic).get(throttled)));
        }
        see("what appending leaves", setOn(topic));
        var twice = List.of(edits.get(0), edits.get(0));
        seeOutcome("a name twice", () -> admin.incrementalAlterConfigs(Map.of(resource(topic), twice)).all().get());

        // With `use.defaults.from=source` it copies the defaults too.
        Map<String, String> defaults = new TreeMap<>();
        described(topic("source")).stream().filter(it -> !it.isReadOnly()).forEach(it -> defaults.put(it.name(), it.value()));
        see("defaults that are copied are echoed", setOn(topic("copy", 1, defaults)).equals(defaults));
    }

    private void sizes() throws Exception {
        var producer = producer("max.request.size", 32 << 20);
        TopicPartition small = topicWith("max.message.bytes=1000");
        for (int bytes : new int[] {930, 931}) {
            var record = new ProducerRecord<String, String>(small.topic(), "x".repeat(bytes));
            seeOutcome(bytes + " bytes under a limit of 1000", () -> producer.send(record).get());
        }
        TopicPartition large = topicWith("max.message.bytes=10485760");
        for (int millions : new int[] {11, 10}) {
            var record = new ProducerRecord<String, String>(large.topic(), "x".repeat(1_000_000 * millions));
            seeOutcome(millions + " MB under a limit of 10 MiB", () -> producer.send(record).get());
        }
        see("what is read of those", receive(reader(large), 1).get(0).serializedValueSize());
    }

    private void times() throws Exception {
        long before = System.currentTimeMillis();
        TopicPartition stamped = topicWith("message.timestamp.type=LogAppendTime message.timestamp.before.max.ms=1");
        long told = producer().send(new ProducerRecord<String, String>(stamped.topic(), 0, 7L, null, "7")).get().timestamp();
        sendBatch(stamped, "lz4", 9, 8);
        var records = receive(reader(stamped), 3);
        see("the append time is the receipt's", records.get(0).timestamp() == told);
        see("records with append times", records.stream().map(it -> it.timestampType() + " " + (it.timestamp() >= before)).toList());
        see("the offset of an append time", reader(stamped).offsetsForTimes(Map.of(stamped, before)).get(stamped).offset());

        for (String bound : List.of("before", "after", "difference")) {
            TopicPartition bounded = topicWith("message.timestamp." + bound + ".max.ms=" + 2 * HOUR);
            for (int hours : new int[] {-3, 1, 3}) {
                long time = before + hours * HOUR;
                seeOutcome(hours + " h with a bound on the " + bound, () -> sendBatch(bounded, "gzip", time, before));
            }
        }
    }

    /** A consumer's metrics tell how many bytes came. */
    private void compression() throws Exception {
        for (String stored : List.of("producer", "uncompressed", "gzip", "snappy", "lz4", "zstd")) {
            for (String sent : List.of("none", "lz4")) {
                TopicPartition topic = topicWith("compression.type=" + stored);
                var record = new ProducerRecord<String, String>(topic.topic(), 0, 5L, "key", "x".repeat(100_000));
                producer("compression.type", sent).send(record).get();
                var reader = reader(topic);
                var read = receive(reader, 1).get(0);
                double bytes = reader.metrics().entrySet().stream()
                        .filter(it -> it.getKey().name().equals("incoming-byte-total") && it.getKey().group().equals("consumer-metrics"))
                        .mapToDouble(it -> (Double) it.getValue().metricValue())
                        .sum();
                see(sent + " stored as " + stored, List.of(bytes < 50_000, read.value().equals(record.value()), read.timestamp()));
            }
        }
    }

    private TopicPartition topicWith(String configs) throws Exception {
        return topic("t" + topics++, 1, parse(configs));
    }

    private static ConfigResource resource(TopicPartition topic) {
        return new ConfigResource(ConfigResource.Type.TOPIC, topic.topic());
    }

    private Collection<ConfigEntry> described(TopicPartition topic) throws Exception {
        return admin.describeConfigs(List.of(resource(topic))).all().get().get(resource(topic)).entries();
    }

    private Map<String, String> setOn(TopicPartition topic) throws Exception {
        return described(topic).stream()
                .filter(entry -> entry.source() == ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG)
                .collect(Collectors.toMap(ConfigEntry::name, ConfigEntry::value, (one, other) -> one, TreeMap::new));
    }

    private static Map<String, String> parse(String configs) {
        Map<String, String> parsed = new TreeMap<>();
        for (String config : configs.split("\\s+")) {
            parsed.put(config.split("=")[0], config.split("=")[1]);
        }
        return parsed;
    }
}
