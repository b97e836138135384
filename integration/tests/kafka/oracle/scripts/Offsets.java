import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.common.TopicPartition;

/** Where a partition starts and ends, and where a time falls in it. */
public final class Offsets extends Script {
    @Override
    protected void run() throws Exception {
        TopicPartition partition = topic("times");
        seeOffsets("when empty", partition);
        sendBatch(partition, "lz4", 20, 50, 30);
        sendBatch(partition, "none", 10, 40);
        sendBatch(partition, "zstd", 70, Long.MAX_VALUE, 60);
        seeOffsets("with times out of order", partition);
        see("the largest timestamp", offset(partition, OffsetSpec.maxTimestamp()));
        see("the earliest local offset", offset(partition, OffsetSpec.earliestLocal()));
        see("the latest tiered offset", offset(partition, OffsetSpec.latestTiered()));

        see("the start after deleting below 2", delete(partition, 2));
        seeOffsets("after a deletion within a batch", partition);
        see("the start after deleting below 1", delete(partition, 1));
        seeOutcome("deleting past the end", () -> delete(partition, 9));
        seeOutcome("deleting below a negative offset", () -> delete(partition, -2));
        see("the start after deleting all", delete(partition, -1));
        seeOffsets("after deleting all", partition);
        sendBatch(partition, "none", 35);
        see("the record after that", values(reader(partition), 1));
        TopicPartition table = topic("table", 1, Map.of("cleanup.policy", "compact"));
        seeOutcome("deleting from a compacted topic", () -> delete(table, 0));
    }

    private void seeOffsets(String when, TopicPartition partition) throws Exception {
        see("the ends " + when, offset(partition, OffsetSpec.earliest()) + ".." + offset(partition, OffsetSpec.latest()));
        var reader = reader(partition);
        var found = List.of(0L, 20L, 21L, 35L, 51L, 71L, Long.MAX_VALUE).stream()
                .map(time -> reader.offsetsForTimes(Map.of(partition, time)).get(partition))
                .map(first -> first == null ? "none" : first.offset() + " at " + first.timestamp());
        see("offsets by time " + when, found.toList());
    }

    private long delete(TopicPartition partition, long below) throws Exception {
        var deleted = admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(below)));
        return deleted.lowWatermarks().get(partition).get().lowWatermark();
    }
}
