// The bridge shares Kestra's package, since a run context needs members that only that package can see.
package io.kestra.core.runners;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.Logger;
import com.fasterxml.jackson.databind.JsonNode;
import io.kestra.core.plugins.DefaultPluginRegistry;
import io.micronaut.context.ApplicationContext;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintStream;
import java.io.UncheckedIOException;
import java.lang.management.ManagementFactory;
import java.lang.management.MemoryType;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import javax.management.NotificationEmitter;
import org.slf4j.LoggerFactory;
import sun.misc.Signal;

/** Runs plugins for a worker. Its arguments are the plugins' folder and the two pipes; see jvm.py. */
public final class Main {
    private static final int OUT_OF_MEMORY_STATUS = 3;
    private static final double CROWDED_SHARE = 0.8;

    public static void main(String[] arguments) {
        try {
            serve(Path.of(arguments[0]), new Channel(arguments[1], arguments[2]));
            Runtime.getRuntime().halt(0);
        } catch (OutOfMemoryError error) {
            Runtime.getRuntime().halt(OUT_OF_MEMORY_STATUS);
        } catch (Throwable error) {
            error.printStackTrace();
        } finally {
            Runtime.getRuntime().halt(1); // A plugin's threads must not keep a deaf JVM alive.
        }
    }

    private static void serve(Path plugins, Channel channel) throws Exception {
        // systemd signals all of a service's processes, and the worker may still need this one to drain.
        Signal.handle(new Signal("TERM"), signal -> {});
        var log = (Logger) LoggerFactory.getLogger(Logger.ROOT_LOGGER_NAME);
        log.setLevel(Level.ERROR);
        DefaultPluginRegistry.getOrCreate().registerIfAbsent(plugins);
        var configurations = Channel.JSON.convertValue(channel.receive().get("configure"), List.class);
        ApplicationContext beans = ApplicationContext.builder()
            .deduceEnvironment(false)
            .environmentPropertySource(false)
            .banner(false)
            .overrideConfigLocations("classpath:/none/")
            .properties(Map.of(
                "kestra.plugins.configurations", configurations,
                "kestra.kv.purge-expired.enabled", false,
                "kestra.metrics.prefix", "kestra",
                "micronaut.otel.enabled", false))
            .start();
        // What a library prints belongs to no one task, so nobody could mask the secrets in it.
        log.setLevel(Level.OFF);
        System.setOut(new PrintStream(OutputStream.nullOutputStream()));
        System.setErr(System.out);
        reportCrowding(channel);
        channel.send(0, "ready", Map.of());

        Map<Long, Call> calls = new ConcurrentHashMap<>();
        for (JsonNode message; (message = channel.receive()) != null; ) {
            long number = message.get("call").asLong();
            if (message.has("start")) {
                Call call = new Call(channel, number);
                calls.put(number, call);
                call.start(new PluginRun(beans, call, message.get("start")), () -> calls.remove(number));
            } else if (calls.get(number) instanceof Call call) {
                call.receive(message);
            }
        }
    }

    /** Tells the worker when a collection leaves the old generation nearly full, so it sends no more tasks. */
    private static void reportCrowding(Channel channel) {
        for (var pool : ManagementFactory.getMemoryPoolMXBeans()) {
            if (pool.getType() == MemoryType.HEAP && pool.isUsageThresholdSupported()) {
                pool.setCollectionUsageThreshold((long) (pool.getUsage().getMax() * CROWDED_SHARE));
            }
        }
        ((NotificationEmitter) ManagementFactory.getMemoryMXBean()).addNotificationListener((notice, unused) -> {
            try {
                channel.send(0, "crowded", Map.of());
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }, null, null);
    }
}
