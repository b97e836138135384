import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.Writer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/**
 * What `applications.py` describes, by Kafka's Java client. The arguments are `TOPIC default|short HOST,... SEND_EVERY_MS`.
 *
 * <p>A Kafka Streams application with `exactly_once_v2` also numbers each key's messages by its own count, into `TOPIC-counts`.
 * So if the counts are exact, that topic has the same values as the first. `java/streams` tells what is committed there.
 */
public final class Applications {
    private static final int PARTITIONS = 2;
    private static final int KEYS = 4;
    private static final Duration POLL = Duration.ofMillis(100);
    private static final Map<String, Object> SHORT = Map.of(
            "request.timeout.ms", 4000,
            "socket.connection.setup.timeout.ms", 1000,
            "socket.connection.setup.timeout.max.ms", 2000,
            // Otherwise a consumer that needs an offset reconnects to the lost leader before it asks for Metadata, and the
            // client then waits for that connection and tries no other.
            "reconnect.backoff.ms", 500,
            "retry.backoff.max.ms", 100);

    private final PrintStream out = System.out;
    private final CountDownLatch stopping = new CountDownLatch(1);
    private final Map<String, Object> common = new HashMap<>();
    private final String topic;

    private interface Application {
        void run(String name) throws Exception;
    }

    private Applications(String topic, boolean isShort, String hosts) {
        this.topic = topic;
        common.put("bootstrap.servers", hosts.replace(",", ":9092,") + ":9092");
        if (isShort) {
            common.putAll(SHORT);
        }
    }

    public static void main(String[] arguments) throws Exception {
        var all = new Applications(arguments[0], arguments[1].equals("short"), arguments[2]);
        // The clients log to stdout.
        System.setOut(System.err);
        all.start("java/producer", name -> all.produce(name, Long.parseLong(arguments[3])));
        all.start("java/group", all::join);
        all.start("java/manual", name -> all.assign(name, all.topic));
        all.start("java/streams", all::count);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        input.readLine();
        all.stopping.countDown();
        input.transferTo(Writer.nullWriter());
        // Closing would wait for regions that may be gone.
        Runtime.getRuntime().halt(0);
    }

    private void start(String name, Application application) {
        new Thread(() -> {
            try {
                application.run(name);
            } catch (Exception failure) {
                fail(name, failure);
            }
        }).start();
    }

    private void tell(String name, String event, int partition, long offset, String value) {
        out.println(name + " " + event + " " + partition + " " + offset + " " + value);
    }

    private void fail(String name, Throwable failure) {
        failure.printStackTrace();
        tell(name, "failed", -1, -1, failure.toString().replaceAll("\\s+", " "));
    }

    private Map<String, Object> settings(Map<String, Object> more) {
        Map<String, Object> settings = new HashMap<>(common);
        settings.putAll(more);
        return settings;
    }

    private void produce(String name, long everyMs) throws InterruptedException {
        Map<String, String> last = new HashMap<>();
        try (var producer = new KafkaProducer<>(common, new StringSerializer(), new StringSerializer())) {
            for (long index = 0; !stopping.await(everyMs, TimeUnit.MILLISECONDS); index++) {
                String key = "java-" + index % KEYS;
                String value = key + ":" + index / KEYS + ":" + System.currentTimeMillis();
                last.put(key, value);
                producer.send(new ProducerRecord<>(topic, key, value), (place, failure) -> {
                    if (failure == null) {
                        tell(name, "confirmed", place.partition(), place.offset(), value);
                    } else {
                        fail(name, failure);
                    }
                });
            }
            last.values().forEach(value -> tell(name, "finished", -1, -1, value));
        }
    }

    private KafkaConsumer<String, String> consumer(Map<String, Object> more) {
        return new KafkaConsumer<>(settings(more), new StringDeserializer(), new StringDeserializer());
    }

    /** Returns the last message of each partition that had any. */
    private Map<Integer, ConsumerRecord<String, String>> poll(String name, KafkaConsumer<String, String> consumer) {
        Map<Integer, ConsumerRecord<String, String>> last = new HashMap<>();
        for (var record : consumer.poll(POLL)) {
            tell(name, "received", record.partition(), record.offset(), record.value());
            last.put(record.partition(), record);
        }
        return last;
    }

    private void join(String name) {
        var consumer = consumer(Map.of("group.id", topic + "-java", "enable.auto.commit", false, "auto.offset.reset", "earliest"));
        consumer.subscribe(List.of(topic));
        while (true) {
            var last = poll(name, consumer).values();
            if (last.isEmpty()) {
                continue;
            }
            try {
                consumer.commitSync();
                last.forEach(record -> tell(name, "committed", record.partition(), record.offset(), record.value()));
            } catch (CommitFailedException | RebalanceInProgressException | TimeoutException failure) {
                System.err.println(name + " leaves a commit to the next: " + failure);
            }
        }
    }

    private void assign(String name, String from) {
        var consumer = consumer(Map.of("isolation.level", "read_committed", "auto.offset.reset", "none"));
        var partitions = IntStream.range(0, PARTITIONS).mapToObj(index -> new TopicPartition(from, index)).toList();
        consumer.assign(partitions);
        partitions.forEach(partition -> consumer.seek(partition, 0));
        while (true) {
            poll(name, consumer);
        }
    }

    /** The value with the number after that of the key's last. */
    private static String renumbered(String key, String value, String last) {
        long number = last.isEmpty() ? 0 : Long.parseLong(last.split(":")[1]) + 1;
        return key + ":" + number + ":" + value.split(":")[2];
    }

    private void count(String name) {
        var builder = new StreamsBuilder();
        builder.<String, String>stream(topic)
                .groupByKey()
                .aggregate(() -> "", Applications::renumbered)
                .toStream()
                .to(topic + "-counts");
        var streams = new KafkaStreams(builder.build(), new StreamsConfig(settings(Map.of(
                "application.id", topic + "-streams",
                "processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2,
                "state.dir", "state",
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class,
                // Without a cache every count is published, so a loss and a repeat cannot make up for each other.
                "statestore.cache.max.bytes", 0))));
        streams.setUncaughtExceptionHandler(failure -> {
            fail(name, failure);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
        assign(name, topic + "-counts");
    }
}
