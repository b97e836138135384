// Debian's sarama against the broker at KAFKA_URL. It never asks which versions a broker serves.
package sarama_test

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/Shopify/sarama"
)

const patience = 30 * time.Second

var brokers = []string{os.Getenv("KAFKA_URL")}

func settings(version sarama.KafkaVersion) *sarama.Config {
	config := sarama.NewConfig()
	config.Version = version
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.CommitInterval = 20 * time.Millisecond
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	return config
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, what string, got, wanted any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(wanted) {
		t.Fatalf("%s: got %v, wanted %v", what, got, wanted)
	}
}

func connect(t *testing.T, config *sarama.Config) sarama.Client {
	t.Helper()
	client, err := sarama.NewClient(brokers, config)
	must(t, err)
	t.Cleanup(func() { client.Close() })
	return client
}

func value(number int) string {
	return strings.Repeat(fmt.Sprint(number, " "), 50)
}

func timeOf(number int) time.Time {
	return time.Unix(1_700_000_000+int64(number), 0)
}

// send publishes the numbers from first up to end as one batch, each with its own timestamp.
func send(t *testing.T, config *sarama.Config, topic string, first, end int) {
	t.Helper()
	config.Producer.Flush.Messages = end - first
	config.Producer.Flush.Frequency = patience
	producer, err := sarama.NewSyncProducer(brokers, config)
	must(t, err)
	defer producer.Close()
	var messages []*sarama.ProducerMessage
	for number := first; number < end; number++ {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: topic, Value: sarama.StringEncoder(value(number)), Timestamp: timeOf(number),
		})
	}
	must(t, producer.SendMessages(messages))
}

func TestCompressedBatchesAreReadAndFoundByTime(t *testing.T) {
	const topic, each = "compressed", 4
	codecs := []sarama.CompressionCodec{
		sarama.CompressionNone, sarama.CompressionGZIP, sarama.CompressionSnappy, sarama.CompressionLZ4,
	}
	for index, codec := range codecs {
		config := settings(sarama.V2_1_0_0)
		config.Producer.Compression = codec
		send(t, config, topic, index*each, (index+1)*each)
	}
	client := connect(t, settings(sarama.V2_1_0_0))
	consumer, err := sarama.NewConsumerFromClient(client)
	must(t, err)
	partition, err := consumer.ConsumePartition(topic, 0, sarama.OffsetOldest)
	must(t, err)
	defer partition.Close()
	for number := 0; number < len(codecs)*each; number++ {
		select {
		case message := <-partition.Messages():
			expect(t, "a value", string(message.Value), value(number))
		case <-time.After(patience):
			t.Fatalf("message %d never came", number)
		}
		offset, err := client.GetOffset(topic, 0, timeOf(number).UnixMilli())
		must(t, err)
		expect(t, "the offset of a time", offset, number)
	}
}

// marker marks messages as done until it has enough.
type marker struct {
	offsets []int64
	wanted  int
	stop    context.CancelFunc
}

func (*marker) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*marker) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *marker) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	defer m.stop()
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		if m.offsets = append(m.offsets, message.Offset); len(m.offsets) == m.wanted {
			break
		}
	}
	return nil
}

// consume joins a group, marks some messages, leaves, and returns their offsets.
func consume(t *testing.T, name, topic string, count int) []int64 {
	t.Helper()
	group, err := sarama.NewConsumerGroup(brokers, name, settings(sarama.V2_1_0_0))
	must(t, err)
	defer group.Close()
	running, stop := context.WithTimeout(context.Background(), patience)
	defer stop()
	handler := &marker{wanted: count, stop: stop}
	must(t, group.Consume(running, []string{topic}, handler))
	return handler.offsets
}

func TestAGroupGoesOnFromItsCommit(t *testing.T) {
	send(t, settings(sarama.V2_1_0_0), "grouped", 0, 5)
	expect(t, "the first member's offsets", consume(t, "group", "grouped", 3), []int{0, 1, 2})
	expect(t, "the second member's offsets", consume(t, "group", "grouped", 2), []int{3, 4})
}

func TestAnAdminOfTheOldestServedKafkaManagesTopics(t *testing.T) {
	admin, err := sarama.NewClusterAdmin(brokers, settings(sarama.V0_11_0_0))
	must(t, err)
	defer admin.Close()
	retention := "12345678"
	configs := map[string]*string{"retention.ms": &retention}
	must(t, admin.CreateTopic("managed", &sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: 1, ConfigEntries: configs}, false))
	topics, err := admin.ListTopics()
	must(t, err)
	expect(t, "its partitions", topics["managed"].NumPartitions, 2)
	expect(t, "how many configs are set", len(topics["managed"].ConfigEntries), 1)
	expect(t, "its retention", *topics["managed"].ConfigEntries["retention.ms"], retention)
	must(t, admin.DeleteTopic("managed"))
}

// Kafka 4 has dropped these versions, so the codec that checks the others no longer has them.
func TestTheOldestVersionsOfTheAdminCalls(t *testing.T) {
	broker, err := connect(t, settings(sarama.V2_1_0_0)).Controller()
	must(t, err)
	for version := int16(0); version <= 1; version++ {
		topic := fmt.Sprint("old", version)
		create := &sarama.CreateTopicsRequest{Version: version, Timeout: patience}
		create.TopicDetails = map[string]*sarama.TopicDetail{topic: {NumPartitions: 1, ReplicationFactor: 1}}
		for _, wanted := range []sarama.KError{sarama.ErrNoError, sarama.ErrTopicAlreadyExists} {
			created, err := broker.CreateTopics(create)
			must(t, err)
			expect(t, "creating", created.TopicErrors[topic].Err, wanted)
		}
		resource := &sarama.ConfigResource{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{"flush.messages"}}
		described, err := broker.DescribeConfigs(&sarama.DescribeConfigsRequest{Resources: []*sarama.ConfigResource{resource}})
		must(t, err)
		config := described.Resources[0].Configs[0]
		expect(t, "a default", []any{config.Value, config.Default}, []any{"9223372036854775807", true})
		deleted, err := broker.DeleteTopics(&sarama.DeleteTopicsRequest{Topics: []string{topic}, Timeout: patience})
		must(t, err)
		expect(t, "deleting", deleted.TopicErrorCodes[topic], sarama.ErrNoError)
	}
}

// Terraform's provider replaces a topic's whole set of configs, and plans again unless it reads back just that.
func TestTerraformsPlansSettle(t *testing.T) {
	config := settings(sarama.V2_1_0_0)
	admin, err := sarama.NewClusterAdmin(brokers, config)
	must(t, err)
	defer admin.Close()
	broker, err := connect(t, config).Controller()
	must(t, err)
	must(t, admin.CreateTopic("planned", &sarama.TopicDetail{NumPartitions: 1, ReplicationFactor: 1}, false))
	for _, plan := range []map[string]string{
		{"cleanup.policy": "delete,compact", "segment.jitter.ms": "7", "retention.bytes": "-2"},
		{"flush.ms": "5", "retention.ms": "604800000"},
	} {
		entries, found := map[string]*string{}, map[string]string{}
		for name := range plan {
			value := plan[name]
			entries[name] = &value
		}
		must(t, admin.AlterConfig(sarama.TopicResource, "planned", entries, false))
		resources := []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: "planned"}}
		described, err := broker.DescribeConfigs(&sarama.DescribeConfigsRequest{Version: 1, Resources: resources})
		must(t, err)
		for _, entry := range described.Resources[0].Configs {
			if entry.Source == sarama.SourceTopic {
				found[entry.Name] = entry.Value
			}
		}
		expect(t, "what is set", found, plan)
	}
}
