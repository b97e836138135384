import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import org.apache.kafka.clients.admin.ConsumerGroupDescription;
import org.apache.kafka.clients.admin.ListConsumerGroupsOptions;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.consumer.RangeAssignor;
import org.apache.kafka.common.ConsumerGroupState;
import org.apache.kafka.common.TopicPartition;

/** Members, their commits, and what an admin sees and may do. */
public final class Groups extends Script {
    private TopicPartition partition;

    @Override
    protected void run() throws Exception {
        partition = topic("log", 2, Map.of());
        sendBatch(partition, "none", 1, 2, 3, 4);
        commits();
        for (Class<?> assignor : List.of(RangeAssignor.class, CooperativeStickyAssignor.class)) {
            sharing(assignor);
        }
        refusedMembers();
        for (String id : List.of("with space", "a/b:c", "é", "x".repeat(300))) {
            String step = "a group called " + id.substring(0, Math.min(id.length(), 10));
            seeOutcome(step, () -> alter(name(id), partition, new OffsetAndMetadata(1)));
        }
        see("an unknown group", describe(name("unknown")) + " " + committed(name("unknown")));
        seeOutcome("deleting an unknown group", () -> admin.deleteConsumerGroups(List.of(name("unknown"))).all().get());
    }

    private void commits() throws Exception {
        String group = name("commits");
        var first = member(group);
        see("what a new group gets", values(first, 4));
        see("no commit yet", first.committed(Set.of(partition)));
        first.commitSync(Map.of(partition, new OffsetAndMetadata(3, "a note")));
        see("a commit", committed(group));
        seeOutcome("too much metadata", () -> first.commitSync(Map.of(partition, new OffsetAndMetadata(4, "x".repeat(4097)))));
        see("a group with a member", describe(group));
        seeOutcome("moving a group that has a member", () -> alter(group, partition, new OffsetAndMetadata(0)));
        seeOutcome("deleting a group that has a member", () -> admin.deleteConsumerGroups(List.of(group)).all().get());
        first.close();
        see("a group that its member has left", describe(group));
        var listed = admin.listConsumerGroups().all().get().stream().filter(it -> it.groupId().equals(group));
        see("whether it is listed as simple", listed.map(it -> it.isSimpleConsumerGroup()).toList());
        var empty = new ListConsumerGroupsOptions().inStates(Set.of(ConsumerGroupState.EMPTY));
        seeOutcome("listing by state", () -> admin.listConsumerGroups(empty).all().get());

        var second = member(group);
        see("what the next member gets", values(second, 1));
        second.close();
        alter(group, partition, new OffsetAndMetadata(1));
        var third = member(group);
        see("what a member gets after a move back", values(third, 3));
        third.close();
        alter(group, partition, new OffsetAndMetadata(1000));
        see("a commit past the end", committed(group));

        TopicPartition doomed = topic("doomed");
        alter(group, doomed, new OffsetAndMetadata(0));
        admin.deleteTopics(List.of(doomed.topic())).all().get();
        until("the deleted topic's commit was gone", () -> !committed(group).containsKey(doomed.toString()));
        var other = new TopicPartition(partition.topic(), 1);
        seeOutcome("deleting one commit", () -> admin.deleteConsumerGroupOffsets(group, Set.of(other)).all().get());
        admin.deleteConsumerGroups(List.of(group)).all().get();
        see("a deleted group", describe(group) + " " + committed(group));
    }

    private void sharing(Class<?> assignor) throws Exception {
        String group = name(assignor.getSimpleName());
        var first = member(group, "partition.assignment.strategy", assignor.getName());
        receive(first, 4);
        var second = member(group, "partition.assignment.strategy", assignor.getName());
        until("each member had a partition", () -> {
            first.poll(POLL);
            second.poll(POLL);
            return first.assignment().size() == 1 && second.assignment().size() == 1;
        });
        see("two members with " + assignor.getSimpleName(), describe(group));
        second.close();
        until("the first had both again", () -> {
            first.poll(POLL);
            return first.assignment().size() == 2;
        });
        see("one has left with " + assignor.getSimpleName(), describe(group));
    }

    private void refusedMembers() throws Exception {
        String group = name("static");
        var replaced = member(group, "group.instance.id", "one");
        receive(replaced, 4);
        see("what a static member's successor gets", values(member(group, "group.instance.id", "one"), 4));
        seeOutcome("a poll of the member that it replaced", () -> receive(replaced, 1));
        var stranger = member(group, "partition.assignment.strategy", "org.apache.kafka.clients.consumer.RoundRobinAssignor");
        seeOutcome("a member with no assignor in common", () -> receive(stranger, 1));
        seeOutcome("a session of 500 ms", () -> receive(member(name("hasty"), "session.timeout.ms", 500), 1));
        var patient = member(name("patient"), "max.poll.interval.ms", Integer.MAX_VALUE);
        seeOutcome("the longest poll interval", () -> receive(patient, 1));
    }

    private KafkaConsumer<String, String> member(String group, Object... more) {
        Object[] settings = Arrays.copyOf(more, more.length + 2);
        settings[more.length] = "group.id";
        settings[more.length + 1] = group;
        var member = consumer(settings);
        member.subscribe(List.of(partition.topic()));
        return member;
    }

    private void alter(String group, TopicPartition of, OffsetAndMetadata to) throws Exception {
        admin.alterConsumerGroupOffsets(group, Map.of(of, to)).partitionResult(of).get();
    }

    private Map<String, String> committed(String group) throws Exception {
        Map<String, String> commits = new TreeMap<>();
        var listed = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
        listed.forEach((of, commit) -> commits.put(of.toString(), commit.offset() + " '" + commit.metadata() + "'"));
        return commits;
    }

    private String describe(String group) throws Exception {
        ConsumerGroupDescription found = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
        var shares = found.members().stream().map(it -> it.host() + " has " + it.assignment().topicPartitions().size());
        return found.state() + " '" + found.partitionAssignor() + "' " + shares.toList();
    }
}
