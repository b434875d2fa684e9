package io.kestra.core.runners;

import com.fasterxml.jackson.databind.JsonNode;
import com.google.common.base.Throwables;
import io.kestra.core.models.tasks.RunnableTaskException;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.ReentrantLock;

/** One run of a task or a trigger, and its requests to the worker, which requests.py answers. */
final class Call {
    private static final long KILL_MILLIS = 1000;

    private final Channel channel;
    private final long number;
    private final ReentrantLock turn = new ReentrantLock(); // The worker takes one request at a time.
    private volatile CompletableFuture<JsonNode> answer = new CompletableFuture<>();
    private volatile boolean isOver;
    private PluginRun run;
    private Thread thread;

    Call(Channel channel, long number) {
        this.channel = channel;
        this.number = number;
    }

    /** The thread is virtual, because an interrupt then also ends a read from a socket. */
    void start(PluginRun run, Runnable whenOver) {
        this.run = run;
        thread = Thread.ofVirtual().start(() -> {
            try {
                end(run.result());
            } catch (Throwable error) {
                endWith(error);
            } finally {
                whenOver.run();
            }
        });
    }

    void receive(JsonNode message) {
        if (message.has("cancel")) {
            Thread.ofVirtual().start(this::cancel);
        } else if (message.has("abandon")) {
            isOver = true;
            answer.cancel(false);
        } else {
            answer.complete(message);
        }
    }

    /** `arguments` are names and values, in turn. */
    JsonNode ask(String name, Object... arguments) throws IOException {
        Map<String, Object> named = new HashMap<>();
        for (int i = 0; i < arguments.length; i += 2) {
            named.put((String) arguments[i], arguments[i + 1]);
        }
        turn.lock();
        try {
            answer = new CompletableFuture<>();
            if (isOver) {
                throw new IOException("the task is over");
            }
            channel.send(number, name, named);
            JsonNode reply = answer.join();
            if (reply.has("error")) {
                String text = reply.get("error").asText();
                throw reply.get("isMissing").asBoolean() ? new FileNotFoundException(text) : new IOException(text);
            }
            return reply.get("value");
        } finally {
            turn.unlock();
        }
    }

    /** A plugin's `kill` may wait for its task to end, which may take the interrupt. */
    private void cancel() {
        try {
            Thread.ofVirtual().start(run::kill).join(KILL_MILLIS);
        } catch (InterruptedException error) {
            Thread.currentThread().interrupt();
        } finally {
            thread.interrupt();
        }
    }

    private void end(Map<String, Object> result) throws IOException {
        turn.lock();
        try {
            isOver = true;
            channel.send(number, "end", result);
        } finally {
            turn.unlock();
        }
    }

    private void endWith(Throwable error) {
        try {
            List<Throwable> causes = Throwables.getCausalChain(error);
            Map<String, Object> result = new HashMap<>();
            result.put("error", describe(causes));
            result.put("trace", Throwables.getStackTraceAsString(error));
            result.put("isOutOfMemory", causes.stream().anyMatch(OutOfMemoryError.class::isInstance));
            if (error instanceof RunnableTaskException failure && failure.getOutput() != null) {
                result.put("outputs", failure.getOutput().toMap());
            }
            end(result);
        } catch (Throwable second) {
            try {
                end(Map.of("error", error.toString(), "isOutOfMemory", second instanceof OutOfMemoryError));
            } catch (Throwable third) {
                Runtime.getRuntime().halt(1); // The worker would otherwise wait for ever.
            }
        }
    }

    /** Joins the causes' messages, each once. An Error's message means little without its class. */
    private static String describe(List<Throwable> causes) {
        List<String> said = new ArrayList<>();
        for (Throwable each : causes) {
            String message = each.getMessage();
            boolean isWrapper = each.getCause() != null && each.getCause().toString().equals(message);
            if (!isWrapper && (message == null || said.stream().noneMatch(text -> text.contains(message)))) {
                said.add(message == null || each instanceof Error ? each.toString() : message);
            }
        }
        return String.join(": ", said);
    }
}
