import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicCollection;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.acl.AccessControlEntry;
import org.apache.kafka.common.acl.AclBinding;
import org.apache.kafka.common.acl.AclBindingFilter;
import org.apache.kafka.common.acl.AclOperation;
import org.apache.kafka.common.acl.AclPermissionType;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.resource.PatternType;
import org.apache.kafka.common.resource.ResourcePattern;
import org.apache.kafka.common.resource.ResourceType;

/** The calls of Kafka's scripts and of the common UIs. */
public final class Tools extends Script {
    private int broker;

    @Override
    protected void run() throws Exception {
        cluster();
        ids();
        sizes();
        producers();
        moves();
        acls();
    }

    private void cluster() throws Exception {
        var cluster = admin.describeCluster();
        broker = cluster.controller().get().id();
        see("the brokers", cluster.nodes().get().stream().map(node -> (node.id() == broker) + " " + node.rack()).toList());
        see("there is a cluster id", !cluster.clusterId().get().isEmpty());
        var features = admin.describeFeatures().featureMetadata().get();
        see("the metadata version", features.finalizedFeatures().get("metadata.version").maxVersionLevel());
        var resource = new ConfigResource(ConfigResource.Type.BROKER, "" + broker);
        var configs = admin.describeConfigs(List.of(resource)).all().get().get(resource);
        for (String name : List.of("inter.broker.protocol.version", "delete.topic.enable", "num.partitions")) {
            see("the broker's " + name, configs.get(name).value() + " " + configs.get(name).type());
        }
    }

    private void ids() throws Exception {
        var made = admin.createTopics(List.of(new NewTopic(name("id"), 2, (short) 1)));
        see("what is made", made.numPartitions(name("id")).get() + " " + made.replicationFactor(name("id")).get());
        awaitServed(new TopicPartition(name("id"), 1));
        Uuid id = made.topicId(name("id")).get();
        var byId = TopicCollection.ofTopicIds(List.of(id));
        see("the topic of an id", admin.describeTopics(byId).allTopicIds().get().get(id).name());
        seeOutcome("deleting by id", () -> admin.deleteTopics(byId).all().get());
        seeOutcome("deleting it again", () -> admin.deleteTopics(byId).all().get());
        var unknown = TopicCollection.ofTopicIds(List.of(new Uuid(7, 7)));
        seeOutcome("describing an unknown id", () -> admin.describeTopics(unknown).allTopicIds().get());
    }

    private void sizes() throws Exception {
        TopicPartition full = topic("sizes", 2, Map.of());
        producer().send(new ProducerRecord<>(full.topic(), 0, null, "x".repeat(300_000))).get();
        var directories = admin.describeLogDirs(List.of(broker)).allDescriptions().get().get(broker).values();
        see("the log directories", directories.size());
        var replicas = directories.iterator().next().replicaInfos();
        for (int index = 0; index < 2; index++) {
            var replica = replicas.get(new TopicPartition(full.topic(), index));
            see("the kB in partition " + index, replica.size() / 1000 + " " + replica.offsetLag() + " " + replica.isFuture());
        }
    }

    private void producers() throws Exception {
        TopicPartition partition = topic("producers");
        seeProducers("at first", partition);
        sendBatch(partition, "none", 1, 2, 3);
        producer("enable.idempotence", false).send(new ProducerRecord<>(partition.topic(), "a")).get();
        seeProducers("after a batch of three", partition);
    }

    private void seeProducers(String when, TopicPartition partition) throws Exception {
        var active = admin.describeProducers(List.of(partition)).partitionResult(partition).get().activeProducers();
        var states = active.stream()
                .map(it -> List.of(it.producerEpoch(), it.lastSequence(), it.currentTransactionStartOffset()));
        see("the producers " + when, states.toList());
    }

    private void moves() throws Exception {
        TopicPartition partition = topic("moves");
        see("the reassignments", admin.listPartitionReassignments().reassignments().get());
        for (var which : List.of(partition, new TopicPartition(partition.topic(), 1), new TopicPartition(name("no"), 0))) {
            seeOutcome("cancelling a move of " + which, () -> move(which, Optional.empty()));
            var elected = admin.electLeaders(ElectionType.PREFERRED, Set.of(which)).partitions().get().get(which);
            see("electing a leader of " + which, elected.map(refusal -> refusal.getClass().getSimpleName()));
        }
        see("electing all leaders", admin.electLeaders(ElectionType.PREFERRED, null).partitions().get());
        var nowhere = Optional.of(new NewPartitionReassignment(List.of(broker + 1)));
        seeOutcome("moving to no broker", () -> move(partition, nowhere));
    }

    private void move(TopicPartition partition, Optional<NewPartitionReassignment> to) throws Exception {
        admin.alterPartitionReassignments(Map.of(partition, to)).all().get();
    }

    private void acls() throws Exception {
        var acl = new AclBinding(
                new ResourcePattern(ResourceType.TOPIC, "t", PatternType.LITERAL),
                new AccessControlEntry("User:a", "*", AclOperation.READ, AclPermissionType.ALLOW));
        seeOutcome("describing ACLs", () -> admin.describeAcls(AclBindingFilter.ANY).values().get());
        seeOutcome("creating an ACL", () -> admin.createAcls(List.of(acl)).all().get());
        seeOutcome("deleting ACLs", () -> admin.deleteAcls(List.of(AclBindingFilter.ANY)).all().get());
    }
}
