import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.kafka.clients.admin.AbortTransactionSpec;
import org.apache.kafka.clients.admin.ListConsumerGroupOffsetsOptions;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.ListTransactionsOptions;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.ProducerState;
import org.apache.kafka.clients.admin.TransactionDescription;
import org.apache.kafka.clients.admin.TransactionState;
import org.apache.kafka.clients.consumer.ConsumerGroupMetadata;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.TopicPartition;

/**
 * Transactions, as their producers, readers, groups and admins see them.
 *
 * <p>A producer is told the outcome before its partitions are, so each look at them follows {@link Writer#awaitEnd}.
 */
public final class Transactions extends Script {
    private static final int MINUTE_MS = 60_000;

    /** A transactional producer that has been given its epoch. */
    private final class Writer {
        final String id;
        final KafkaProducer<String, String> producer;

        Writer(String own, int timeoutMs) {
            id = name(own);
            producer = producer("transactional.id", id, "transaction.timeout.ms", timeoutMs, "retry.backoff.ms", 10);
            producer.initTransactions();
        }

        Writer(String own) {
            this(own, 10 * MINUTE_MS);
        }

        void begin(TopicPartition to, String... values) throws Exception {
            producer.beginTransaction();
            for (String value : values) {
                send(to, value);
            }
        }

        long send(TopicPartition to, String value) throws Exception {
            return producer.send(new ProducerRecord<>(to.topic(), to.partition(), null, value)).get().offset();
        }

        void sendOffset(TopicPartition of, long offset, ConsumerGroupMetadata member) {
            producer.sendOffsetsToTransaction(Map.of(of, new OffsetAndMetadata(offset, "at " + offset)), member);
        }

        void commit() throws Exception {
            producer.commitTransaction();
            awaitEnd();
        }

        void abort() throws Exception {
            producer.abortTransaction();
            awaitEnd();
        }

        void awaitEnd() throws Exception {
            var ends = Set.of(TransactionState.COMPLETE_COMMIT, TransactionState.COMPLETE_ABORT);
            until(id + " had ended", () -> ends.contains(describe(id).state()));
        }
    }

    @Override
    protected void run() throws Exception {
        outcomes();
        interleaving();
        unwrittenPartition();
        fencing();
        timeOuts();
        offsets();
        members("classic");
        members("consumer");
        listing();
        abortByAdmin();
        staleAbortByAdmin();
        fenceByAdmin();
    }

    private void outcomes() throws Exception {
        TopicPartition first = topic("outcomes", 2, Map.of());
        var second = new TopicPartition(first.topic(), 1);
        var writer = new Writer("outcomes");
        see("a new id", state(writer.id));
        writer.begin(first, "a", "b");
        writer.send(second, "c");
        see("an open transaction", state(writer.id) + " " + partitions(writer.id));
        seeLog("while it is open", first);
        writer.commit();
        see("a committed transaction", state(writer.id) + " " + partitions(writer.id));
        seeLog("after a commit", first);
        seeLog("the other partition after a commit", second);

        writer.begin(first, "d");
        see("the offset after a marker", writer.send(second, "e"));
        writer.abort();
        see("an aborted transaction", state(writer.id) + " " + partitions(writer.id));
        seeLog("after an abort", first);
        seeLog("the other partition after an abort", second);

        writer.begin(first, "f");
        writer.commit();
        seeLog("after a commit that follows an abort", first);
        writer.producer.beginTransaction();
        seeOutcome("committing nothing", writer::commit);
        writer.producer.beginTransaction();
        seeOutcome("aborting nothing", writer::abort);
        see("after transactions of nothing", state(writer.id) + " " + ends(first));
    }

    private void interleaving() throws Exception {
        TopicPartition log = topic("interleaved");
        var early = new Writer("early");
        var late = new Writer("late");
        sendBatch(log, "none", 1000);
        early.begin(log, "early1");
        late.begin(log, "late1");
        sendBatch(log, "none", 2000);
        early.send(log, "early2");
        late.send(log, "late2");
        seeLog("two are open", log);
        for (IsolationLevel level : IsolationLevel.values()) {
            see("the first record since 1500 ms, " + level, offset(log, OffsetSpec.forTimestamp(1500), level));
        }
        var waiting = reader(log, "isolation.level", "read_committed");
        see("what a waiting reader gets first", values(waiting, 1));
        late.commit();
        seeLog("the later has committed", log);
        early.abort();
        seeLog("the earlier has aborted", log);
        see("what a waiting reader gets then", values(waiting, 3));

        early.begin(log, "early3");
        early.commit();
        for (long start : new long[] {4, 6, 7}) {
            var reader = reader(log, "isolation.level", "read_committed");
            reader.seek(log, start);
            see("reading committed from " + start, readToEnd(reader, log));
        }
        var slow = reader(log, "isolation.level", "read_committed", "max.partition.fetch.bytes", 1);
        see("reading committed a batch at a time", readToEnd(slow, log));
    }

    /** The client adds a partition before it sends there, and the broker then refuses the only batch. */
    private void unwrittenPartition() throws Exception {
        TopicPartition log = topic("unwritten", 1, Map.of("max.message.bytes", "1000"));
        var writer = new Writer("unwritten");
        seeOutcome("a record that is too large", () -> writer.begin(log, "x".repeat(2000)));
        see("the partitions after a refusal", partitions(writer.id));
        seeOutcome("a commit after a refusal", writer::commit);
        seeOutcome("an abort after a refusal", writer.producer::abortTransaction);
        // The client asks for a new epoch as part of this abort, and gets it only once the transaction has ended.
        see("the id after a refusal", state(writer.id));
        see("the end of a partition that was only added", ends(log));
        writer.begin(log, "a");
        writer.commit();
        var read = receive(reader(log, "isolation.level", "read_committed"), 1);
        see("the transaction after a refusal", read.stream().map(record -> record.value()).toList());
    }

    private void fencing() throws Exception {
        TopicPartition log = topic("fenced");
        var idle = new Writer("fenced");
        var committing = new Writer("fenced");
        see("an id that was taken over while idle", state(idle.id));
        seeOutcome("a fenced producer's first record", () -> idle.begin(log, "never"));

        committing.begin(log, "a");
        var sending = new Writer("fenced");
        see("an id that was taken over while open", state(sending.id));
        seeLog("after a take-over", log);
        seeOutcome("a fenced producer's commit", committing::commit);

        sending.begin(log, "b");
        var aborting = new Writer("fenced");
        seeOutcome("a fenced producer's next record", () -> sending.send(log, "never"));

        aborting.begin(log, "c");
        var last = new Writer("fenced");
        seeOutcome("a fenced producer's abort", aborting::abort);
        var group = new ConsumerGroupMetadata(name("fenced"));
        last.begin(log, "d");
        last.commit();
        seeLog("after four take-overs", log);

        last.producer.beginTransaction();
        new Writer("fenced");
        seeOutcome("a fenced producer's offsets", () -> last.sendOffset(log, 1, group));
    }

    private void timeOuts() throws Exception {
        for (int ms : new int[] {15 * MINUTE_MS, 15 * MINUTE_MS + 1, 60 * MINUTE_MS, 60 * MINUTE_MS + 1}) {
            seeOutcome("a time-out of " + ms + " ms", () -> new Writer("limit-" + ms, ms));
        }
        // The time-out is long enough for a busy machine to store the record first.
        TopicPartition log = topic("timed-out");
        var writer = new Writer("timed-out", 5000);
        writer.begin(log, "a");
        sendBatch(log, "none", 1);
        see("what a reader gets once it has timed out", values(reader(log, "isolation.level", "read_committed"), 1));
        writer.awaitEnd();
        see("a transaction that has timed out", state(writer.id));
        seeLog("after a time-out", log);
        seeOutcome("a commit after a time-out", writer::commit);
    }

    private void offsets() throws Exception {
        TopicPartition input = topic("input", 2, Map.of());
        var untouched = new TopicPartition(input.topic(), 1);
        TopicPartition output = topic("output");
        sendBatch(input, "none", 1, 2, 3, 4, 5, 6);
        String group = name("offsets");
        var nobody = new ConsumerGroupMetadata(group);
        var consumer = reader(input, "group.id", group, "retry.backoff.ms", 10);
        var writer = new Writer("offsets");
        see("a stable commit before any", consumer.committed(Set.of(input)).values());

        writer.begin(output, "a");
        writer.sendOffset(input, 1, nobody);
        see("the partitions of a transaction with offsets", partitions(writer.id));
        see("a first commit that is pending", committed(group, input, false));
        seeOutcome("a stable commit while one is pending", () -> consumer.committed(Set.of(input), Duration.ofMillis(500)));
        see("another partition's stable commit", reader(untouched, "group.id", group).committed(Set.of(untouched)).values());
        writer.commit();
        see("a commit that was committed", committed(group, input, true));

        writer.begin(output, "b");
        writer.sendOffset(input, 2, nobody);
        see("a second commit that is pending", committed(group, input, false));
        writer.abort();
        see("a commit that was aborted", committed(group, input, true));
        see("where the group goes on", values(reader(input, "group.id", group), 5));

        writer.producer.beginTransaction();
        writer.sendOffset(input, 2, nobody);
        writer.sendOffset(input, 3, nobody);
        writer.commit();
        see("two commits and no records", committed(group, input, true));

        writer.producer.beginTransaction();
        writer.sendOffset(input, 5, nobody);
        consumer.commitSync(Map.of(input, new OffsetAndMetadata(4, "plain")));
        writer.commit();
        see("a plain commit after a pending one", committed(group, input, true));

        writer.producer.beginTransaction();
        writer.sendOffset(input, 6, nobody);
        new Writer("offsets");
        see("a pending commit of a fenced producer", committed(group, input, true));
        see("the end of a partition that had only commits", ends(input));
    }

    private void members(String protocol) throws Exception {
        TopicPartition input = topic("input-" + protocol, 2, Map.of());
        sendBatch(input, "none", 1, 2, 3, 4);
        String group = name(protocol);
        var writer = new Writer(protocol);
        var first = member(group, protocol, input);
        receive(first, 4);
        ConsumerGroupMetadata stale = first.groupMetadata();
        seeOffsetOutcome(protocol + ", a member", writer, input, 1, stale);

        var second = member(group, protocol, input);
        until("each member had a partition", () -> {
            first.poll(POLL);
            second.poll(POLL);
            return first.assignment().size() == 1 && second.assignment().size() == 1;
        });
        ConsumerGroupMetadata gone = second.groupMetadata();
        second.close();
        until("the first had both again", () -> {
            first.poll(POLL);
            return first.assignment().size() == 2;
        });
        // With the consumer protocol, Geminga takes an epoch that is only one behind until the member's next heartbeat.
        seeOffsetOutcome(protocol + ", a member two generations ago", writer, input, 2, stale);
        seeOffsetOutcome(protocol + ", a member that has left", writer, input, 3, gone);
        seeOffsetOutcome(protocol + ", no member", writer, input, 4, new ConsumerGroupMetadata(group));
    }

    /** Sends an offset in a transaction of its own, which commits unless the offset is refused. */
    private void seeOffsetOutcome(String who, Writer writer, TopicPartition of, long offset, ConsumerGroupMetadata member)
            throws Exception {
        writer.producer.beginTransaction();
        seeOutcome("an offset from " + who, () -> {
            try {
                writer.sendOffset(of, offset, member);
            } catch (RuntimeException refusal) {
                writer.abort();
                throw refusal;
            }
            writer.commit();
        });
        see("the commit after an offset from " + who, committed(member.groupId(), of, true));
    }

    private void listing() throws Exception {
        TopicPartition log = topic("listed");
        new Writer("listed-empty");
        var committed = new Writer("listed-committed");
        committed.begin(log, "a", "b");
        committed.commit();
        var aborted = new Writer("listed-aborted");
        aborted.begin(log, "c");
        aborted.abort();
        var open = new Writer("listed-open");
        open.begin(log, "d", "e", "f");

        see("all transactions", listed(new ListTransactionsOptions()));
        see("the open ones", listed(new ListTransactionsOptions().filterStates(Set.of(TransactionState.ONGOING))));
        long producerId = describe(aborted.id).producerId();
        see("those of one producer", listed(new ListTransactionsOptions().filterProducerIds(Set.of(producerId))));
        var old = new ListTransactionsOptions().filterStates(Set.of(TransactionState.ONGOING)).filterOnDuration(60 * MINUTE_MS);
        see("those open for an hour", listed(old));
        for (Writer writer : List.of(committed, aborted, open)) {
            ProducerState found = producerState(writer, log);
            see("the producer " + writer.id, List.of(found.producerEpoch(), found.lastSequence(), found.currentTransactionStartOffset()));
            see("whether " + writer.id + " has a start time", describe(writer.id).transactionStartTimeMs().isPresent());
        }
        seeOutcome("describing an unknown id", () -> describe(name("unknown")));
    }

    private void abortByAdmin() throws Exception {
        TopicPartition named = topic("hanging", 2, Map.of());
        var other = new TopicPartition(named.topic(), 1);
        var writer = new Writer("hanging");
        writer.begin(named, "a");
        writer.send(other, "b");
        seeOutcome("an admin's abort", () -> abort(named, producerState(writer, named)));
        until("the named partition was stable", () -> isStable(named));
        seeLog("the partition that the admin named", named);
        // Kafka's coordinator never hears of the abort.
        if (describe(writer.id).state() != TransactionState.ONGOING) {
            writer.awaitEnd();
        }
        see("after an admin's abort", state(writer.id));
        see("the other partition after an admin's abort", ends(other));
        seeOutcome("a commit after an admin's abort", writer::commit);
    }

    /** The admin acts on what it saw before another producer took the id over. */
    private void staleAbortByAdmin() throws Exception {
        TopicPartition log = topic("succeeded");
        var replaced = new Writer("succeeded");
        replaced.begin(log, "a");
        ProducerState stale = producerState(replaced, log);
        var successor = new Writer("succeeded");
        successor.begin(log, "b");
        seeOutcome("an admin's abort with an old epoch", () -> abort(log, stale));
        seeOutcome("a commit after an admin's abort with an old epoch", successor::commit);
    }

    private void abort(TopicPartition in, ProducerState producer) throws Exception {
        short epoch = (short) producer.producerEpoch();
        int coordinatorEpoch = producer.coordinatorEpoch().orElse(0);
        admin.abortTransaction(new AbortTransactionSpec(in, producer.producerId(), epoch, coordinatorEpoch)).all().get();
    }

    private void fenceByAdmin() throws Exception {
        TopicPartition log = topic("evicted");
        var writer = new Writer("evicted");
        writer.begin(log, "a");
        var fenced = admin.fenceProducers(List.of(writer.id));
        see("the epoch that an admin fences with", fenced.epochId(writer.id).get());
        see("whether fencing keeps the producer id", fenced.producerId(writer.id).get() == describe(writer.id).producerId());
        see("the state after an admin's fencing", describe(writer.id).state());
        seeLog("after an admin's fencing", log);
        seeOutcome("a commit after an admin's fencing", writer::commit);
        String unused = name("unused");
        see("the epoch of an unused id that an admin fences", admin.fenceProducers(List.of(unused)).epochId(unused).get());
    }

    private KafkaConsumer<String, String> member(String group, String protocol, TopicPartition of) {
        var member = consumer("group.id", group, "group.protocol", protocol);
        member.subscribe(List.of(of.topic()));
        return member;
    }

    /** Reports the end offsets, and what a new reader gets at each isolation level. */
    private void seeLog(String when, TopicPartition partition) throws Exception {
        see(when + ", the ends", ends(partition));
        for (IsolationLevel level : IsolationLevel.values()) {
            try (var reader = reader(partition, "isolation.level", level.toString())) {
                see(when + ", " + level, readToEnd(reader, partition));
            }
        }
    }

    /** Each record as OFFSET=VALUE, and then where the reader stands, which is past any markers. */
    private String readToEnd(KafkaConsumer<String, String> reader, TopicPartition partition) throws Exception {
        long end = reader.endOffsets(List.of(partition)).get(partition);
        List<String> read = new ArrayList<>();
        until("the reader of " + partition + " was at " + end, () -> {
            reader.poll(POLL).forEach(record -> read.add(record.offset() + "=" + record.value()));
            return reader.position(partition) >= end;
        });
        return read + " to " + reader.position(partition);
    }

    private long offset(TopicPartition partition, OffsetSpec which, IsolationLevel level) throws Exception {
        var listed = admin.listOffsets(Map.of(partition, which), new ListOffsetsOptions(level));
        return listed.partitionResult(partition).get().offset();
    }

    private String ends(TopicPartition partition) throws Exception {
        long stable = offset(partition, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED);
        return "stable to " + stable + " of " + offset(partition, OffsetSpec.latest());
    }

    private boolean isStable(TopicPartition partition) throws Exception {
        return offset(partition, OffsetSpec.latest(), IsolationLevel.READ_COMMITTED) == offset(partition, OffsetSpec.latest());
    }

    private String committed(String group, TopicPartition of, boolean mustBeStable) throws Exception {
        var options = new ListConsumerGroupOffsetsOptions().requireStable(mustBeStable);
        var commit = admin.listConsumerGroupOffsets(group, options).partitionsToOffsetAndMetadata().get().get(of);
        return commit == null ? "none" : commit.offset() + " '" + commit.metadata() + "'";
    }

    private TransactionDescription describe(String id) throws Exception {
        return admin.describeTransactions(List.of(id)).description(id).get();
    }

    private String state(String id) throws Exception {
        TransactionDescription found = describe(id);
        return found.state() + " at epoch " + found.producerEpoch() + " for " + found.transactionTimeoutMs() + " ms";
    }

    private List<String> partitions(String id) throws Exception {
        return describe(id).topicPartitions().stream().map(TopicPartition::toString).sorted().toList();
    }

    private List<String> listed(ListTransactionsOptions options) throws Exception {
        return admin.listTransactions(options).all().get().stream()
                .filter(it -> it.transactionalId().startsWith(name("listed-")))
                .map(it -> it.transactionalId() + " " + it.state())
                .sorted()
                .toList();
    }

    private ProducerState producerState(Writer writer, TopicPartition in) throws Exception {
        long producerId = describe(writer.id).producerId();
        var active = admin.describeProducers(List.of(in)).partitionResult(in).get().activeProducers();
        return active.stream().filter(it -> it.producerId() == producerId).findFirst().orElseThrow();
    }
}
