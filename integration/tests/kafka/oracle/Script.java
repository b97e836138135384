import java.io.PrintStream;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Steps that a client takes against one broker. A script reports what it sees, and expects nothing.
 *
 * <p>Scripts share a broker, so each takes its topics' and groups' names from {@link #name}. What is seen must not hold
 * times of day or ids, nor depend on timing. Clients that are made here are closed at the end.
 */
public abstract class Script {
    protected static final Duration POLL = Duration.ofMillis(50);
    private static final Duration PATIENCE = Duration.ofSeconds(60);

    protected Admin admin;
    private String broker;
    private String address;
    private PrintStream seen;
    private final Set<String> steps = new HashSet<>();
    private final Deque<Runnable> closers = new ArrayDeque<>();

    protected Script() {}

    /** Something that a broker may refuse. */
    protected interface Attempt {
        void run() throws Exception;
    }

    protected abstract void run() throws Exception;

    final void runAgainst(String broker, String address, PrintStream seen) {
        this.broker = broker;
        this.address = address;
        this.seen = seen;
        try (Admin opened = Admin.create(settings())) {
            admin = opened;
            run();
            closers.forEach(Runnable::run);
        } catch (Exception failure) {
            throw new AssertionError(getClass().getName() + " failed against " + broker, failure);
        }
    }

    /** Reports a value, which is compared as text. */
    protected final void see(String step, Object value) {
        if (!steps.add(step)) {
            throw new IllegalArgumentException("two steps are called " + step);
        }
        seen.println(broker + " | " + getClass().getName() + ": " + step + " | " + value);
    }

    /** Reports "accepted", or the class of the error. */
    protected final void seeOutcome(String step, Attempt attempt) throws Exception {
        try {
            attempt.run();
            see(step, "accepted");
        } catch (ExecutionException | KafkaException refusal) {
            Throwable cause = refusal;
            while (cause.getCause() != null) {
                cause = cause.getCause();
            }
            see(step, cause.getClass().getSimpleName());
        }
    }

    /** A name that no other script uses. */
    protected final String name(String own) {
        return getClass().getName() + "-" + own;
    }

    /** The settings of any client, with more that are given as names and values in turn. */
    protected final Map<String, Object> settings(Object... more) {
        Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", address));
        for (int at = 0; at < more.length; at += 2) {
            settings.put((String) more[at], more[at + 1]);
        }
        return settings;
    }

    protected final KafkaProducer<String, String> producer(Object... more) {
        var producer = new KafkaProducer<>(settings(more), new StringSerializer(), new StringSerializer());
        closers.push(() -> producer.close(Duration.ZERO));
        return producer;
    }

    /** Unless told otherwise, it starts at the beginning and commits only when asked. */
    protected final KafkaConsumer<String, String> consumer(Object... more) {
        Map<String, Object> settings = settings(more);
        settings.putIfAbsent("auto.offset.reset", "earliest");
        settings.putIfAbsent("enable.auto.commit", false);
        settings.putIfAbsent("fetch.max.wait.ms", 50);
        settings.putIfAbsent("heartbeat.interval.ms", 100);
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        closers.push(() -> consumer.close(Duration.ZERO));
        return consumer;
    }

    /** A consumer of one partition, in no group. */
    protected final KafkaConsumer<String, String> reader(TopicPartition partition, Object... more) {
        var reader = consumer(more);
        reader.assign(List.of(partition));
        return reader;
    }

    /** Creates a topic, waits until it is served, and returns its first partition. */
    protected final TopicPartition topic(String own, int partitions, Map<String, String> configs) throws Exception {
        var topic = new NewTopic(name(own), Optional.of(partitions), Optional.empty()).configs(configs);
        admin.createTopics(List.of(topic)).all().get();
        for (int index = 0; index < partitions; index++) {
            awaitServed(new TopicPartition(topic.name(), index));
        }
        return new TopicPartition(topic.name(), 0);
    }

    protected final TopicPartition topic(String own) throws Exception {
        return topic(own, 1, Map.of());
    }

    /** Kafka answers an admin's call before its broker has heard of the change. */
    protected final void awaitServed(TopicPartition partition) throws Exception {
        until(partition + " was served", () -> {
            try {
                return offset(partition, OffsetSpec.latest()) >= 0;
            } catch (ExecutionException failure) {
                if (failure.getCause() instanceof UnknownTopicOrPartitionException) {
                    return false;
                }
                throw failure;
            }
        });
    }

    protected final long offset(TopicPartition partition, OffsetSpec which) throws Exception {
        return admin.listOffsets(Map.of(partition, which)).partitionResult(partition).get().offset();
    }

    /** Sends one batch that has a record for each timestamp, whose value is that timestamp. */
    protected final void sendBatch(TopicPartition to, String compression, long... times) throws Exception {
        var producer = producer("linger.ms", 60_000, "compression.type", compression);
        var sent = Arrays.stream(times)
                .mapToObj(time -> new ProducerRecord<String, String>(to.topic(), to.partition(), time, null, "" + time))
                .map(producer::send)
                .toList();
        producer.flush();
        for (var confirmation : sent) {
            confirmation.get();
        }
    }

    /** Polls until there are at least so many records. */
    protected final List<ConsumerRecord<String, String>> receive(KafkaConsumer<String, String> consumer, int count)
            throws Exception {
        List<ConsumerRecord<String, String>> records = new ArrayList<>();
        until(count + " records came", () -> {
            consumer.poll(POLL).forEach(records::add);
            return records.size() >= count;
        });
        return records;
    }

    /** Likewise, and gives each as OFFSET=VALUE. */
    protected final List<String> values(KafkaConsumer<String, String> consumer, int count) throws Exception {
        return receive(consumer, count).stream().map(record -> record.offset() + "=" + record.value()).toList();
    }

    protected static void until(String what, Callable<Boolean> holds) throws Exception {
        long deadline = System.nanoTime() + PATIENCE.toNanos();
        while (!holds.call()) {
            if (System.nanoTime() > deadline) {
                throw new IllegalStateException("it never happened that " + what);
            }
            Thread.sleep(10);
        }
    }
}
