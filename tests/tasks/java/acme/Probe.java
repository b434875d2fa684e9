package com.acme;

import io.kestra.core.models.property.Data;
import io.kestra.core.models.tasks.*;
import io.kestra.core.runners.RunContext;
import io.kestra.core.serializers.FileSerde;
import io.kestra.core.storages.kv.KVValueAndMetadata;
import java.io.*;
import java.net.URI;
import java.nio.file.*;
import java.util.*;

/** Does what a careless plugin, or a flow's code inside one, might. */
public class Probe extends Task implements RunnableTask<Probe.Found> {
    public record Found(Object value, long pid) implements Output {}

    public String does = "nothing";
    public String at = "";

    @Override
    public Found run(RunContext context) throws Exception {
        context.logger().info("begun");
        return new Found(act(context, context.render(at)), ProcessHandle.current().pid());
    }

    private Object act(RunContext context, String at) throws Exception {
        switch (does) {
            case "read": return Files.readString(context.workingDir().path().resolve(at));
            case "write": return Files.writeString(context.workingDir().path().resolve(at), "from Java").toString();
            case "variable": return System.getenv(at);
            case "fetch": return new String(context.storage().getFile(URI.create(at)).readAllBytes());
            case "break a copy":
                var broken = new SequenceInputStream(new ByteArrayInputStream(new byte[1 << 20]), new PipedInputStream());
                return context.storage().putFile(broken, URI.create(at));
            case "keep bytes":
                var store = context.namespaceKv(context.flowInfo().namespace());
                store.put(at, new KVValueAndMetadata(null, new byte[] {0, -1, 65}));
                return Arrays.toString((byte[]) store.getValue(at).orElseThrow().value());
            case "name classes":
                var rows = FileSerde.readAll(new InputStreamReader(context.storage().getFile(URI.create(at))));
                return ((Map<?, ?>) rows.blockFirst()).values().stream().map(each -> each.getClass().getSimpleName()).toList();
            case "carry":
                var copy = context.workingDir().createTempFile(context.storage().getFile(URI.create(at)).readAllBytes());
                return List.of(context.storage().putFile(copy.toFile()), context.storage().getAttributes(URI.create(at)).getSize());
            case "read rows": return Data.from(at).read(context).collectList().block();
            case "configuration": return context.pluginConfigurations();
            case "runner's configuration": return context.cloneForPlugin(new Greet()).pluginConfigurations();
            case "print": System.out.println("1 end {}"); return null;
            case "half a character": return "\ud83d";
            case "call the server": return context.inputAndOutput();
            case "crowd":
                var kept = new byte[155 << 20]; // This is over four fifths of the old generation, of a 256 MB heap.
                System.gc();
                while (!Files.exists(Path.of(at))) Thread.sleep(10);
                return kept.length >> 20;
            case "await":
                while (!Files.exists(Path.of(at))) Thread.sleep(10);
                return null;
            case "ignore its kill":
                context.logger().info("ignoring");
                while (true) try { Thread.sleep(1000); } catch (InterruptedException ignored) {}
            case "hoard": return new long[Integer.MAX_VALUE / 2].length;
            case "exit": System.exit(7);
            default: return null;
        }
    }
}
