import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** What an admin is refused, and with which error. */
public final class Errors extends Script {
    @Override
    protected void run() throws Exception {
        String topic = topic("made", 2, Map.of()).topic();
        seeOutcome("creating a topic twice", () -> create(new NewTopic(topic, 1, (short) 1)));
        names();
        seeOutcome("no partitions", () -> create(new NewTopic(name("none"), 0, (short) 1)));
        seeOutcome("no replicas", () -> create(new NewTopic(name("none"), 1, (short) 0)));
        seeOutcome("more replicas than nodes", () -> create(new NewTopic(name("none"), 1, (short) 3)));
        for (int count : new int[] {1, 2}) {
            seeOutcome("growing from 2 to " + count, () -> grow(topic, count));
        }
        configs();

        String unknown = name("unknown");
        seeOutcome("describing an unknown topic", () -> admin.describeTopics(List.of(unknown)).allTopicNames().get());
        seeOutcome("growing an unknown topic", () -> grow(unknown, 2));
        seeOutcome("deleting an unknown topic", () -> admin.deleteTopics(List.of(unknown)).all().get());
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, unknown);
        seeOutcome("an unknown topic's configs", () -> admin.describeConfigs(List.of(resource)).all().get());
        var set = new AlterConfigOp(new ConfigEntry("retention.ms", "1"), AlterConfigOp.OpType.SET);
        seeOutcome("changing those", () -> admin.incrementalAlterConfigs(Map.of(resource, List.of(set))).all().get());
        see("its partitions", consumer("allow.auto.create.topics", false).partitionsFor(unknown));
        seeOutcome("the partitions of a bad name", () -> consumer().partitionsFor("a b"));
    }

    private void names() throws Exception {
        for (String name : List.of("", ".", "..", "a b", "a/b", "é", "a:b", "-", "_", "a.b", "a_b", "a-partition-1")) {
            seeOutcome("the name '" + name + "'", () -> createAndUse(name, Map.of()));
        }
        for (int length : new int[] {249, 250}) {
            seeOutcome("a name of " + length + " letters", () -> createAndUse("x".repeat(length), Map.of()));
        }
    }

    private void configs() throws Exception {
        String longest = "" + Long.MAX_VALUE;
        var configs = List.of(
                Map.of("retention.sm", "1"),
                Map.of("retention.ms", "soon"),
                Map.of("retention.ms", "-2"),
                Map.of("retention.ms", longest),
                Map.of("retention.bytes", longest),
                Map.of("segment.ms", longest),
                Map.of("segment.ms", "0"),
                Map.of("cleanup.policy", "shred"),
                Map.of("min.insync.replicas", "0"),
                Map.of("flush.ms", "1000"));
        for (var config : configs) {
            seeOutcome("the config " + config, () -> createAndUse(name("config" + configs.indexOf(config)), config));
        }
    }

    /** A topic that is accepted has to work. */
    private void createAndUse(String name, Map<String, String> configs) throws Exception {
        create(new NewTopic(name, 1, (short) 1).configs(configs));
        var partition = new TopicPartition(name, 0);
        sendBatch(partition, "none", System.currentTimeMillis());
        receive(reader(partition), 1);
    }

    private void create(NewTopic topic) throws Exception {
        admin.createTopics(List.of(topic)).all().get();
    }

    private void grow(String topic, int count) throws Exception {
        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(count))).all().get();
    }
}
