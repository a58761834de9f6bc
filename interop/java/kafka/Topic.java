import java.io.BufferedOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Creates and reads topics with Kafka's own client.
 *
 * <pre>
 * Topic BROKERS create TOPIC[,TOPIC...] PARTITIONS [KEY=VALUE...]
 * Topic BROKERS values TOPIC    each value, then a newline
 * Topic BROKERS dump TOPIC      a line a message: headers joined by spaces, a tab, the value in base64
 * </pre>
 */
final class Topic {
    private static final Duration READ_LIMIT = Duration.ofMinutes(1);

    private Topic() {}

    public static void main(String[] args) throws ExecutionException, InterruptedException, IOException {
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        switch (args[1]) {
            case "create" -> create(settings, args);
            case "values" -> read(settings, args[2], false);
            case "dump" -> read(settings, args[2], true);
            default -> throw new IllegalArgumentException("unknown command " + args[1]);
        }
    }

    private static void create(Map<String, Object> settings, String[] args)
            throws ExecutionException, InterruptedException {
        Map<String, String> config = new HashMap<>();
        for (String pair : Arrays.copyOfRange(args, 4, args.length)) {
            String[] parts = pair.split("=", 2);
            config.put(parts[0], parts[1]);
        }
        List<NewTopic> topics = Arrays.stream(args[2].split(","))
                .map(name -> new NewTopic(name, Integer.parseInt(args[3]), (short) 1).configs(config))
                .toList();
        try (Admin admin = Admin.create(settings)) {
            admin.createTopics(topics).all().get();
        }
    }

    private static void read(Map<String, Object> settings, String topic, boolean dump) throws IOException {
        try (var consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
                OutputStream out = new BufferedOutputStream(System.out)) {
            List<TopicPartition> partitions = consumer.partitionsFor(topic).stream()
                    .map(info -> new TopicPartition(topic, info.partition()))
                    .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
            long deadline = System.nanoTime() + READ_LIMIT.toNanos();
            while (partitions.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                if (System.nanoTime() - deadline > 0) {
                    throw new IOException("did not reach the end of " + topic + " in " + READ_LIMIT);
                }
                for (ConsumerRecord<byte[], byte[]> message : consumer.poll(Duration.ofSeconds(1))) {
                    out.write(dump ? describe(message) : message.value());
                    out.write('\n');
                }
            }
        }
    }

    private static byte[] describe(ConsumerRecord<byte[], byte[]> message) {
        String headers = Arrays.stream(message.headers().toArray())
                .map(header -> header.key() + "=" + new String(header.value(), StandardCharsets.UTF_8))
                .sorted()
                .collect(Collectors.joining(" "));
        return (headers + "\t" + Base64.getEncoder().encodeToString(message.value())).getBytes(StandardCharsets.UTF_8);
    }
}
