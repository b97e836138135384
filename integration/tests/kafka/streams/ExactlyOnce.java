import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.stream.IntStream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.LongDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Produced;

/**
 * A Kafka Streams application with `exactly_once_v2`, which counts the words of `words` into `counts` while they are sent.
 *
 * <p>It takes the brokers' addresses. Under load it prints "please kill ADDRESS now", of the broker that coordinates its
 * transactions, and waits for a line of input. Later its thread crashes in a transaction, so that the next one has to
 * restore the counts and offsets from what the surviving broker has. It fails unless each word's committed counts are
 * 1, 2, 3 and so on up to the number sent.
 */
public final class ExactlyOnce {
    private static final String APPLICATION = "exactly-once";
    private static final String WORDS = "words";
    private static final String COUNTS = "counts";
    private static final int PARTITIONS = 4;
    private static final int VOCABULARY = 13;
    /** So many are counted before the kill, and so many that were sent after it. */
    private static final int WORDS_PER_PHASE = 1000;
    /** The load is a round of so many words in each commit interval. */
    private static final int WORDS_PER_ROUND = 40;
    private static final Duration COMMIT_INTERVAL = Duration.ofMillis(100);
    private static final Duration PATIENCE = Duration.ofSeconds(50);

    private final Map<String, Object> common;
    private final KafkaStreams streams;
    private final KafkaConsumer<String, Long> reader;
    private final Map<String, Long> counted = new TreeMap<>();
    private volatile long wordsSent;
    private volatile long wordsToSend = Long.MAX_VALUE;
    private volatile long crashAtCount = Long.MAX_VALUE;
    private volatile boolean hasCrashed;

    private static final class Crash extends RuntimeException {
        private static final long serialVersionUID = 1;
    }

    private ExactlyOnce(String addresses) {
        common = Map.of("bootstrap.servers", addresses);
        streams = application();
        Map<String, Object> settings = new HashMap<>(common);
        settings.put("isolation.level", "read_committed");
        settings.put("auto.offset.reset", "earliest");
        reader = new KafkaConsumer<>(settings, new StringDeserializer(), new LongDeserializer());
        reader.assign(partitionsOf(COUNTS));
    }

    public static void main(String[] arguments) {
        // The clients log to stdout.
        PrintStream out = System.out;
        System.setOut(System.err);
        try {
            new ExactlyOnce(arguments[0]).run(out);
        } catch (Exception failure) {
            // The clients' threads would keep the process alive.
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private KafkaStreams application() {
        var builder = new StreamsBuilder();
        // Grouping by the value takes each word through a repartition topic, and so through two transactions.
        builder.stream(WORDS, Consumed.with(Serdes.String(), Serdes.String()))
                .groupBy((key, word) -> word, Grouped.with(Serdes.String(), Serdes.String()))
                .count()
                .toStream()
                .peek((word, count) -> crashOnceAt(count))
                .to(COUNTS, Produced.with(Serdes.String(), Serdes.Long()));
        Map<String, Object> settings = new HashMap<>(common);
        settings.put("application.id", APPLICATION);
        settings.put("processing.guarantee", StreamsConfig.EXACTLY_ONCE_V2);
        settings.put("state.dir", "state");
        settings.put("commit.interval.ms", COMMIT_INTERVAL.toMillis());
        // Without a cache every count is published, so a loss and a repeat cannot make up for each other.
        settings.put("statestore.cache.max.bytes", 0);
        // Records that linger in the producer would never reach a broker to be aborted.
        settings.put("linger.ms", 0);
        // Otherwise the next thread waits until the crashed one's session has timed out.
        settings.put("internal.leave.group.on.close", true);
        var application = new KafkaStreams(builder.build(), new StreamsConfig(settings));
        application.setUncaughtExceptionHandler(failure -> failure.getCause() instanceof Crash
                ? StreamThreadExceptionResponse.REPLACE_THREAD
                : StreamThreadExceptionResponse.SHUTDOWN_CLIENT);
        return application;
    }

    private void crashOnceAt(long count) {
        if (count >= crashAtCount && !hasCrashed) {
            hasCrashed = true;
            throw new Crash();
        }
    }

    private void run(PrintStream out) throws Exception {
        try (Admin admin = Admin.create(common)) {
            streams.start();
            var load = new FutureTask<>(this::send);
            new Thread(load).start();
            readUntil("counting was under way", () -> load.isDone() || wordsCounted() >= WORDS_PER_PHASE);

            Node doomed = coordinator(admin);
            out.println("please kill " + doomed.host() + ":" + doomed.port() + " now");
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).readLine();
            crashAtCount = (wordsSent + WORDS_PER_PHASE / 2) / VOCABULARY;
            wordsToSend = wordsSent + WORDS_PER_PHASE;

            Map<String, Long> sent = load.get();
            readUntil("all " + wordsSent + " words were counted", () -> wordsCounted() >= wordsSent);
            streams.close();
            // A repeat could follow the last count, and a transaction that hung would keep the reader from the end.
            for (TopicPartition partition : partitionsOf(COUNTS)) {
                long end = admin.listOffsets(Map.of(partition, OffsetSpec.latest())).partitionResult(partition).get().offset();
                readUntil(partition + " was read to " + end, () -> reader.position(partition) >= end);
            }
            reader.close();
            if (!counted.equals(sent)) {
                throw new IllegalStateException("it counted " + counted + " of " + sent);
            }
            if (!hasCrashed) {
                throw new IllegalStateException("no count reached " + crashAtCount);
            }
            out.println("the counts of " + wordsSent + " words are exact");
        }
    }

    /** Sends words to each partition in turn until there are {@link #wordsToSend}, and returns how many of each. */
    private Map<String, Long> send() throws Exception {
        Map<String, Long> sent = new TreeMap<>();
        List<Future<RecordMetadata>> confirmations = new ArrayList<>();
        try (var producer = new KafkaProducer<>(common, new StringSerializer(), new StringSerializer())) {
            for (long number = 0; number < wordsToSend; number++) {
                String word = "word" + number % VOCABULARY;
                confirmations.add(producer.send(new ProducerRecord<>(WORDS, (int) (number % PARTITIONS), null, word)));
                sent.merge(word, 1L, Long::sum);
                wordsSent = number + 1;
                if (wordsSent % WORDS_PER_ROUND == 0) {
                    Thread.sleep(COMMIT_INTERVAL.toMillis());
                }
            }
        }
        for (var confirmation : confirmations) {
            confirmation.get();
        }
        return sent;
    }

    /** So far the application has had one thread, and so one transactional id. */
    private static Node coordinator(Admin admin) throws Exception {
        String id = admin.listTransactions().all().get().iterator().next().transactionalId();
        int broker = admin.describeTransactions(Set.of(id)).description(id).get().coordinatorId();
        return admin.describeCluster().nodes().get().stream().filter(node -> node.id() == broker).findFirst().orElseThrow();
    }

    /** Reads committed counts, each of which must be one more than its word's last. */
    private void readUntil(String what, Callable<Boolean> holds) throws Exception {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        while (!holds.call()) {
            if (streams.state() == KafkaStreams.State.ERROR || System.nanoTime() > deadline) {
                throw new IllegalStateException(
                        "it never happened that " + what + ": the application is " + streams.state() + " at " + counted);
            }
            for (var count : reader.poll(Duration.ofMillis(50))) {
                long expected = counted.merge(count.key(), 1L, Long::sum);
                if (count.value() != expected) {
                    throw new IllegalStateException("the count should be " + expected + " in " + count);
                }
            }
        }
    }

    private long wordsCounted() {
        return counted.values().stream().mapToLong(Long::longValue).sum();
    }

    private static List<TopicPartition> partitionsOf(String topic) {
        return IntStream.range(0, PARTITIONS).mapToObj(index -> new TopicPartition(topic, index)).toList();
    }
}
