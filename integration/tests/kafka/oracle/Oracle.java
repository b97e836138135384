import java.io.PrintStream;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.admin.Admin;

/** Takes Kafka's address, Geminga's and the names of scripts, and runs each script against both. */
public final class Oracle {
    /** How long Kafka may take to start, and then how long the scripts may take, on a busy machine. */
    private static final int PATIENCE_MINUTES = 4;

    private Oracle() {}

    public static void main(String[] arguments) throws Exception {
        // The clients log to stdout.
        PrintStream seen = System.out;
        System.setOut(System.err);
        Map<String, String> brokers = Map.of("kafka", arguments[0], "geminga", arguments[1]);
        int patience = (int) TimeUnit.MINUTES.toMillis(PATIENCE_MINUTES);
        try (Admin admin = Admin.create(Map.of("bootstrap.servers", arguments[0], "default.api.timeout.ms", patience))) {
            admin.describeCluster().nodes().get();
        }

        ExecutorService threads = Executors.newCachedThreadPool();
        List<Future<?>> runs = new ArrayList<>();
        for (String name : List.of(arguments).subList(2, arguments.length)) {
            for (Map.Entry<String, String> broker : brokers.entrySet()) {
                Script script = Class.forName(name).asSubclass(Script.class).getConstructor().newInstance();
                runs.add(threads.submit(() -> script.runAgainst(broker.getKey(), broker.getValue(), seen)));
            }
        }
        threads.shutdown();
        try {
            threads.awaitTermination(PATIENCE_MINUTES, TimeUnit.MINUTES);
            for (Future<?> run : runs) {
                run.get(0, TimeUnit.SECONDS);
            }
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }
}
