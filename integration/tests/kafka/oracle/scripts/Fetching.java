import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.TopicPartition;

/** What a consumer gets, from wherever it starts. */
public final class Fetching extends Script {
    @Override
    protected void run() throws Exception {
        TopicPartition partition = topic("log");
        sendBatch(partition, "gzip", 1, 2, 3);
        sendBatch(partition, "none", 4, 5, 6);

        var reader = reader(partition);
        see("a record has a leader epoch", receive(reader, 6).get(0).leaderEpoch().isPresent());
        see("the position and the lag at the end", reader.position(partition) + " " + reader.currentLag(partition));
        reader.seek(partition, 1);
        see("from within a compressed batch", values(reader, 5));
        var tiny = reader(partition, "max.partition.fetch.bytes", 1, "fetch.max.bytes", 1);
        see("with limits below any batch", values(tiny, 6));
        see("with a minimum that is never reached", values(reader(partition, "fetch.min.bytes", 1 << 30), 6));
        see("only what is committed", values(reader(partition, "isolation.level", "read_committed"), 6));

        admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(2))).all().get();
        for (long offset : new long[] {1, 7}) {
            var strict = reader(partition, "auto.offset.reset", "none");
            strict.seek(partition, offset);
            seeOutcome("from " + offset + ", outside the log", () -> receive(strict, 1));
            reader.seek(partition, offset);
            see("from " + offset + ", and then from the earliest", values(reader, 4));
        }

        var waiting = reader(partition, "auto.offset.reset", "latest", "fetch.max.wait.ms", 20_000);
        see("the latest position", waiting.position(partition));
        waiting.poll(POLL);
        sendBatch(partition, "none", 7);
        see("what comes during a wait", values(waiting, 1));

        admin.createPartitions(Map.of(partition.topic(), NewPartitions.increaseTo(2))).all().get();
        var added = new TopicPartition(partition.topic(), 1);
        awaitServed(added);
        sendBatch(added, "none", 8);
        reader.assign(List.of(partition, added));
        see("a topic that has grown", values(reader, 2).stream().sorted().toList());
    }
}
