import java.io.PrintStream;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.TimeoutException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Takes bootstrap servers and the clients to run, as `mod.rs` says, and runs until its input ends. */
public final class Following {
    private static final Duration POLL = Duration.ofMillis(100);
    private static final TopicPartition EVENTS = new TopicPartition("events", 0);

    private Following() {}

    public static void main(String[] arguments) throws Exception {
        // The clients log to stdout.
        PrintStream out = System.out;
        System.setOut(System.err);
        for (String client : List.of(arguments).subList(1, arguments.length)) {
            Map<String, Object> settings = new HashMap<>();
            settings.put("bootstrap.servers", arguments[0]);
            // It is the default from Kafka 4 on.
            settings.put("metadata.recovery.strategy", "rebootstrap");
            Runnable work = client.equals("producer") ? () -> produce(settings) : () -> consume(settings, client, out);
            Thread thread = new Thread(work);
            thread.setDaemon(true);
            thread.start();
        }
        System.in.readAllBytes();
    }

    private static void produce(Map<String, Object> settings) {
        settings.put("enable.idempotence", false);
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        while (true) {
            producer.send(new ProducerRecord<>("beats-java", "beat"));
            producer.flush();
            LockSupport.parkNanos(POLL.toNanos());
        }
    }

    private static void consume(Map<String, Object> settings, String client, PrintStream out) {
        boolean isMember = client.equals("member");
        settings.put("allow.auto.create.topics", false);
        settings.put("enable.auto.commit", false);
        settings.put("auto.offset.reset", isMember ? "earliest" : "latest");
        if (isMember) {
            settings.put("group.id", "java");
            settings.put("session.timeout.ms", 4000);
            settings.put("heartbeat.interval.ms", 300);
        }
        var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
        if (isMember) {
            consumer.subscribe(List.of(EVENTS.topic()));
        } else {
            consumer.assign(List.of(EVENTS));
            consumer.seek(EVENTS, 0);
        }
        boolean wasAtEnd = false;
        while (true) {
            consumer.poll(POLL).forEach(record -> out.println(client + " " + record.offset() + " " + record.value()));
            if (isMember) {
                commit(consumer);
                if (!wasAtEnd && consumer.assignment().contains(EVENTS) && consumer.currentLag(EVENTS).orElse(-1) == 0) {
                    wasAtEnd = true;
                    out.println("at the end, " + consumer.position(EVENTS));
                }
            }
        }
    }

    /** This raises the epoch that the consumer knows to that of the last batch, whichever region that is from. */
    private static void commit(KafkaConsumer<String, String> consumer) {
        try {
            consumer.commitSync(Duration.ofSeconds(1));
        } catch (CommitFailedException | RebalanceInProgressException | TimeoutException refusal) {
            System.err.println("not committed: " + refusal);
        }
    }
}
