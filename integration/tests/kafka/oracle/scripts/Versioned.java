import java.nio.file.Files;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/** Kafka Streams joins each order with the rate of its time, from a versioned store that it restores from its changelog. */
public final class Versioned extends Script {
    private TopicPartition rates;
    private TopicPartition orders;
    private TopicPartition priced;

    @Override
    protected void run() throws Exception {
        rates = topic("rates");
        orders = topic("orders");
        priced = topic("priced");
        var changelog = new TopicPartition(name("app-rates-changelog"), 0);
        var producer = producer();
        long now = System.currentTimeMillis();

        // The third comes late, and the fourth deletes.
        int[] times = {0, 20, 10, 30};
        String[] values = {"first", "third", "second", null};
        for (int index = 0; index < times.length; index++) {
            producer.send(new ProducerRecord<>(rates.topic(), 0, now + times[index], "euro", values[index])).get();
        }
        try (var streams = application()) {
            streams.start();
            awaitServed(changelog);
            var versions = receive(reader(changelog), times.length).stream();
            see("the changelog", versions.map(it -> it.timestamp() - now + " " + it.value()).toList());
        }
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, changelog.topic());
        var configs = admin.describeConfigs(List.of(resource)).all().get().get(resource).entries().stream()
                .filter(entry -> entry.source() == ConfigEntry.ConfigSource.DYNAMIC_TOPIC_CONFIG);
        see("its configs", configs.map(entry -> entry.name() + "=" + entry.value()).sorted().toList());

        for (int time : new int[] {35, 5, 25, 15}) {
            producer.send(new ProducerRecord<>(orders.topic(), 0, now + time, "euro", "at " + time)).get();
        }
        try (var streams = application()) {
            streams.start();
            see("what is joined on a new disk", values(reader(priced), 4));
        }
        see("the changelog's end", offset(changelog, OffsetSpec.latest()));
    }

    private KafkaStreams application() throws Exception {
        var builder = new StreamsBuilder();
        var store = Stores.persistentVersionedKeyValueStore("rates", Duration.ofHours(1));
        var table = builder.table(rates.topic(), Materialized.<String, String>as(store));
        builder.<String, String>stream(orders.topic()).leftJoin(table, (order, rate) -> order + ": " + rate).to(priced.topic());
        Map<String, Object> settings = settings(
                "application.id", name("app"),
                "state.dir", Files.createTempDirectory("state").toString(),
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class,
                "commit.interval.ms", 100,
                // Otherwise the next run waits until this one's session has timed out.
                "internal.leave.group.on.close", true);
        return new KafkaStreams(builder.build(), new StreamsConfig(settings));
    }
}
