import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import org.apache.kafka.clients.admin.ConsumerGroupDescription;
import org.apache.kafka.clients.admin.ListConsumerGroupsOptions;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.ConsumerGroupState;
import org.apache.kafka.common.GroupType;
import org.apache.kafka.common.TopicPartition;

/** Groups whose partitions the broker assigns. */
public final class ConsumerProtocol extends Script {
    private TopicPartition partition;

    @Override
    protected void run() throws Exception {
        partition = topic("log", 4, Map.of());
        sendBatch(partition, "none", 1, 2, 3, 4);
        commits();
        sharing("uniform");
        sharing("range");
        staticMembers();
        growth();
        seeOutcome("an unknown assignor", () -> receive(member(name("odd"), "group.remote.assignor", "odd"), 1));
    }

    private void commits() throws Exception {
        String group = name("commits");
        var first = member(group);
        see("what a new group gets", values(first, 4));
        first.commitSync(Map.of(partition, new OffsetAndMetadata(3, "a note")));
        see("a commit", first.committed(Set.of(partition)).get(partition).metadata());
        see("a group with a member", describe(group));
        see("where it is listed", listings(group));
        var moved = Map.of(partition, new OffsetAndMetadata(0));
        seeOutcome("moving it", () -> admin.alterConsumerGroupOffsets(group, moved).partitionResult(partition).get());
        seeOutcome("deleting it", () -> admin.deleteConsumerGroups(List.of(group)).all().get());
        seeOutcome("deleting a commit that is in use", () -> admin.deleteConsumerGroupOffsets(group, Set.of(partition)).all().get());
        first.close();
        see("a group that its member has left", describe(group));
        see("where that is listed", listings(group));

        var classic = consumer("group.id", group);
        classic.subscribe(List.of(partition.topic()));
        see("what a classic member then gets", values(classic, 1));
        see("the group with that member", describe(group));
        seeOutcome("joining it meanwhile", () -> receive(member(group), 1));
        classic.close();
        admin.deleteConsumerGroupOffsets(group, Set.of(partition)).all().get();
        see("what a member gets once the commit is deleted", values(member(group), 4));
    }

    private void sharing(String assignor) throws Exception {
        String group = name(assignor);
        List<TopicPartition> revoked = new ArrayList<>();
        var first = unsubscribed(group, "group.remote.assignor", assignor);
        first.subscribe(List.of(partition.topic()), new ConsumerRebalanceListener() {
            @Override
            public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                revoked.addAll(partitions);
            }

            @Override
            public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}
        });
        receive(first, 4);
        var second = member(group, "group.remote.assignor", assignor);
        until("each member had two partitions", () -> {
            first.poll(POLL);
            second.poll(POLL);
            return first.assignment().size() == 2 && second.assignment().size() == 2;
        });
        see("two members with " + assignor, describe(group) + ", and the first gave up " + revoked.size());
        second.close();
        until("the first had all again", () -> {
            first.poll(POLL);
            return first.assignment().size() == 4;
        });
        see("one has left with " + assignor, describe(group));
    }

    private void staticMembers() throws Exception {
        String group = name("static");
        var first = member(group, "group.instance.id", "one");
        receive(first, 4);
        seeOutcome("a static member's second self", () -> receive(member(group, "group.instance.id", "one"), 1));
        first.close();
        see("a group whose static member has closed", describe(group));
        see("what its successor gets", values(member(group, "group.instance.id", "one"), 4));
    }

    private void growth() throws Exception {
        TopicPartition growing = topic("growing-1");
        var member = unsubscribed(name("growth"), "metadata.max.age.ms", 100);
        member.subscribe(Pattern.compile(name("growing-.*")));
        until("it had the topic", () -> holds(member, 1));
        admin.createPartitions(Map.of(growing.topic(), NewPartitions.increaseTo(2))).all().get();
        topic("growing-2");
        until("it had the new partition and the new topic", () -> holds(member, 3));
        admin.deleteTopics(List.of(growing.topic())).all().get();
        until("the deleted topic had gone", () -> holds(member, 1));
        see("what is left", member.assignment());
    }

    private static boolean holds(KafkaConsumer<String, String> member, int count) {
        member.poll(POLL);
        return member.assignment().size() == count;
    }

    private KafkaConsumer<String, String> unsubscribed(String group, Object... more) {
        List<Object> settings = new ArrayList<>(List.of("group.id", group, "group.protocol", "consumer"));
        settings.addAll(Arrays.asList(more));
        return consumer(settings.toArray());
    }

    private KafkaConsumer<String, String> member(String group, Object... more) {
        var member = unsubscribed(group, more);
        member.subscribe(List.of(partition.topic()));
        return member;
    }

    /** The filters under which a group is listed. */
    private Set<String> listings(String group) throws Exception {
        Set<String> found = new TreeSet<>();
        for (GroupType type : List.of(GroupType.CLASSIC, GroupType.CONSUMER)) {
            for (ConsumerGroupState state : List.of(ConsumerGroupState.STABLE, ConsumerGroupState.EMPTY)) {
                var only = new ListConsumerGroupsOptions().withTypes(Set.of(type)).inStates(Set.of(state));
                if (admin.listConsumerGroups(only).all().get().stream().anyMatch(it -> it.groupId().equals(group))) {
                    found.add(type + " " + state);
                }
            }
        }
        return found;
    }

    private String describe(String group) throws Exception {
        ConsumerGroupDescription found = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
        var shares = found.members().stream().map(it -> it.groupInstanceId().orElse(it.host()) + " has "
                + it.assignment().topicPartitions().size() + " of "
                + it.targetAssignment().map(target -> target.topicPartitions().size()));
        return found.type() + " " + found.state() + " '" + found.partitionAssignor() + "' " + shares.toList();
    }
}
