import java.io.PrintStream;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.LongDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.QueryableStoreTypes;

/**
 * A Kafka Streams application that counts the records of each key in the one partition of `events`.
 *
 * <p>`count ADDRESS DIRECTORY KEY=N...` sends so many records of each key, counts until all is committed, and prints its
 * store. `changelog ADDRESS` prints the table that a reader of the store's changelog ends with.
 */
public final class Counting {
    private static final String APPLICATION = "counting";
    private static final String STORE = "counts";
    private static final TopicPartition EVENTS = new TopicPartition("events", 0);
    private static final TopicPartition CHANGELOG = new TopicPartition(APPLICATION + "-" + STORE + "-changelog", 0);

    private Counting() {}

    public static void main(String[] arguments) throws Exception {
        // The clients log to stdout.
        PrintStream out = System.out;
        System.setOut(System.err);
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[1]);
        if (arguments[0].equals("changelog")) {
            out.println(changelog(settings));
        } else {
            send(settings, List.of(arguments).subList(3, arguments.length));
            out.println(count(settings, arguments[2]));
        }
    }

    private static void send(Map<String, Object> settings, List<String> amounts) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (String amount : amounts) {
                String[] parts = amount.split("=");
                var record = new ProducerRecord<>(EVENTS.topic(), parts[0], "");
                for (int left = Integer.parseInt(parts[1]); left > 1; left--) {
                    producer.send(record);
                }
                producer.send(record).get();
            }
        }
    }

    private static Map<String, Long> count(Map<String, Object> common, String directory) throws Exception {
        var builder = new StreamsBuilder();
        builder.stream(EVENTS.topic(), Consumed.with(Serdes.String(), Serdes.String()))
                .groupByKey()
                .count(Materialized.as(STORE));
        Map<String, Object> settings = new HashMap<>(common);
        settings.put("application.id", APPLICATION);
        settings.put("state.dir", directory);
        settings.put("commit.interval.ms", 100);
        // Otherwise the next run in this region waits until this one's session has timed out.
        settings.put("internal.leave.group.on.close", true);

        try (var streams = new KafkaStreams(builder.build(), new StreamsConfig(settings));
                Admin admin = Admin.create(common)) {
            streams.start();
            while (streams.state() != KafkaStreams.State.RUNNING || !hasCommittedAll(admin)) {
                if (!streams.state().isRunningOrRebalancing()) {
                    throw new IllegalStateException("the application is " + streams.state());
                }
                Thread.sleep(20);
            }
            Map<String, Long> counts = new TreeMap<>();
            var store = StoreQueryParameters.fromNameAndType(STORE, QueryableStoreTypes.<String, Long>keyValueStore());
            try (var all = streams.store(store).all()) {
                all.forEachRemaining(count -> counts.put(count.key, count.value));
            }
            return counts;
        }
    }

    private static boolean hasCommittedAll(Admin admin) throws Exception {
        var commit = admin.listConsumerGroupOffsets(APPLICATION).partitionsToOffsetAndMetadata().get().get(EVENTS);
        long end = admin.listOffsets(Map.of(EVENTS, OffsetSpec.latest())).partitionResult(EVENTS).get().offset();
        return commit != null && commit.offset() == end;
    }

    private static Map<String, Long> changelog(Map<String, Object> settings) {
        try (var reader = new KafkaConsumer<>(settings, new StringDeserializer(), new LongDeserializer())) {
            reader.assign(List.of(CHANGELOG));
            reader.seekToBeginning(List.of(CHANGELOG));
            long end = reader.endOffsets(List.of(CHANGELOG)).get(CHANGELOG);
            Map<String, Long> table = new TreeMap<>();
            while (reader.position(CHANGELOG) < end) {
                reader.poll(Duration.ofMillis(50)).forEach(record -> table.put(record.key(), record.value()));
            }
            return table;
        }
    }
}
