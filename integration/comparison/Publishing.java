import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Publishes as fast as a broker confirms, with transactions or without. It does not know whose broker that is.
 *
 * <p>Each line of input is a run: {@code ADDRESS WORK PRODUCERS MILLISECONDS RETRY_BACKOFF_MS}. It goes to the topic that is
 * named after the work, and is answered by a line of JSON. A message that is not confirmed ends the program.
 */
public final class Publishing {
    private static final int PARTITIONS = 4;
    private static final int MESSAGE_BYTES = 1024;
    private static final int SMALL_MESSAGES = 10;
    private static final int BULK_BATCH_BYTES = 256 << 10;
    private static final int BULK_LINGER_MS = 5;
    private static final long COMMIT_INTERVAL_NANOS = TimeUnit.MILLISECONDS.toNanos(100);

    private enum Work {
        /** Transactions of ten messages, one after another. The rate is of transactions. */
        small,
        /** Full batches from an idempotent producer. The rate is of messages. */
        plain,
        /** The same, with a commit every 100 ms. */
        periodic,
    }

    private final byte[][] values = new byte[4096][MESSAGE_BYTES];
    private final ExecutorService threads = Executors.newCachedThreadPool();

    private Publishing() {
        var random = new Random();
        for (byte[] value : values) {
            random.nextBytes(value);
        }
    }

    public static void main(String[] arguments) {
        // The clients log to stdout.
        PrintStream out = System.out;
        System.setOut(System.err);
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var publishing = new Publishing();
        try {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                String[] words = line.split(" ");
                Map<String, Number> figures = publishing.run(words[0], Work.valueOf(words[1]),
                        Integer.parseInt(words[2]), Long.parseLong(words[3]), Long.parseLong(words[4]));
                out.println(figures.entrySet().stream()
                        .map(figure -> "\"" + figure.getKey() + "\": " + figure.getValue())
                        .collect(Collectors.joining(", ", "{", "}")));
            }
        } catch (Exception failure) {
            // The other threads would keep the process alive.
            failure.printStackTrace();
            System.exit(1);
        }
        publishing.threads.shutdown();
    }

    private Map<String, Number> run(String address, Work work, int producers, long millis, long backoffMs) throws Exception {
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", address))) {
            if (!admin.listTopics().names().get().contains(work.name())) {
                admin.createTopics(Set.of(new NewTopic(work.name(), Optional.of(PARTITIONS), Optional.empty()))).all().get();
            }
        }
        List<Publisher> publishers = new ArrayList<>();
        for (int index = 0; index < producers; index++) {
            publishers.add(new Publisher(address, work, index, backoffMs));
        }
        inParallel(publishers, publisher -> publisher::prepare);

        long began = System.nanoTime();
        long end = began + TimeUnit.MILLISECONDS.toNanos(millis);
        long done = inParallel(publishers, publisher -> () -> publisher.publishUntil(end));
        double seconds = (System.nanoTime() - began) / 1e9;

        Map<String, Number> figures = new TreeMap<>(Map.of("rate", done / seconds, "seconds", seconds));
        figures.put("messages", inParallel(publishers, publisher -> publisher::close));
        if (work == Work.small) {
            putPercentiles(figures, "commit", publishers.stream().flatMap(it -> it.commitNanos.stream()).sorted().toList());
            putPercentiles(figures, "whole", publishers.stream().flatMap(it -> it.wholeNanos.stream()).sorted().toList());
        }
        return figures;
    }

    /** Gives each publisher's task a thread, and returns the sum of their results. */
    private long inParallel(List<Publisher> publishers, Function<Publisher, Callable<Long>> task) throws Exception {
        long sum = 0;
        for (Future<Long> result : threads.invokeAll(publishers.stream().map(task).toList())) {
            sum += result.get();
        }
        return sum;
    }

    private static void putPercentiles(Map<String, Number> figures, String name, List<Long> sortedNanos) {
        for (int percent : List.of(50, 99)) {
            figures.put(name + " p" + percent, sortedNanos.get(sortedNanos.size() * percent / 100) / 1e6);
        }
    }

    /** One producer, which sends to each partition in turn. */
    private final class Publisher implements Callback {
        final List<Long> commitNanos = new ArrayList<>();
        final List<Long> wholeNanos = new ArrayList<>();
        private final Work work;
        private final KafkaProducer<byte[], byte[]> producer;
        private long sent;
        private volatile Exception failure;

        Publisher(String address, Work work, int index, long backoffMs) {
            this.work = work;
            Map<String, Object> settings = new HashMap<>();
            settings.put("bootstrap.servers", address);
            settings.put("enable.idempotence", true);
            settings.put("retry.backoff.ms", backoffMs);
            if (work != Work.plain) {
                settings.put("transactional.id", work + "-" + index);
            }
            if (work != Work.small) {
                settings.put("batch.size", BULK_BATCH_BYTES);
                settings.put("linger.ms", BULK_LINGER_MS);
            }
            producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        }

        /** Has a message confirmed in each partition, so that no lookup or connection is timed. Returns how many. */
        long prepare() {
            if (work != Work.plain) {
                producer.initTransactions();
                producer.beginTransaction();
            }
            send(PARTITIONS);
            producer.flush();
            if (work != Work.plain) {
                producer.commitTransaction();
            }
            return sent;
        }

        /** Returns how many transactions or messages it has had confirmed. */
        long publishUntil(long end) {
            long before = sent;
            switch (work) {
                case small -> transactUntil(end);
                case plain -> sendUntil(end);
                case periodic -> commitPeriodicallyUntil(end);
            }
            producer.flush();
            return work == Work.small ? commitNanos.size() : sent - before;
        }

        private void transactUntil(long end) {
            for (long began = System.nanoTime(); began < end; began = System.nanoTime()) {
                producer.beginTransaction();
                send(SMALL_MESSAGES);
                // The commit would wait for the messages too, but could not then be timed apart from them.
                producer.flush();
                long flushed = System.nanoTime();
                producer.commitTransaction();
                long committed = System.nanoTime();
                commitNanos.add(committed - flushed);
                wholeNanos.add(committed - began);
            }
        }

        /** An interval runs from the start of the last commit, so a slow commit does not make them rarer. */
        private void commitPeriodicallyUntil(long end) {
            long lastCommit = System.nanoTime();
            while (lastCommit < end) {
                producer.beginTransaction();
                sendUntil(Math.min(lastCommit + COMMIT_INTERVAL_NANOS, end));
                lastCommit = System.nanoTime();
                producer.commitTransaction();
            }
        }

        private void sendUntil(long end) {
            do {
                send(PARTITIONS);
            } while (System.nanoTime() < end);
        }

        private void send(int count) {
            for (long last = sent + count; sent < last; sent++) {
                byte[] value = values[(int) (sent % values.length)];
                producer.send(new ProducerRecord<>(work.name(), (int) (sent % PARTITIONS), null, value), this);
            }
        }

        @Override
        public void onCompletion(RecordMetadata metadata, Exception exception) {
            if (exception != null) {
                failure = exception;
            }
        }

        /** Returns how many messages it has published in all. */
        long close() throws Exception {
            producer.close();
            if (failure != null) {
                throw failure;
            }
            return sent;
        }
    }
}
