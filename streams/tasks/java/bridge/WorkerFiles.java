package io.kestra.core.runners;

import com.fasterxml.jackson.databind.JsonNode;
import io.kestra.core.models.executions.TaskRun;
import io.kestra.core.storages.*;
import java.io.BufferedInputStream;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Path;
import java.time.Instant;
import java.util.Map;
import java.util.Set;
import org.slf4j.Logger;

/** The methods of a StorageInterface, over the worker's storage. The worker alone decides the tenant. */
record WorkerFiles(Call call) {
    private static final int CHUNK_BYTES = 1 << 18;

    static Storage storage(Call call, Logger logger, JsonNode variables) {
        var run = TaskRun.builder()
            .tenantId(variables.at("/flow/tenantId").asText())
            .namespace(variables.at("/flow/namespace").asText())
            .flowId(variables.at("/flow/id").asText())
            .executionId(variables.at("/execution/id").asText())
            .taskId(variables.at("/task/id").asText())
            .id(variables.at("/taskrun/id").asText())
            .value(variables.at("/taskrun/value").textValue())
            .build();
        var files = new WorkerFiles(call);
        var namespaces = new NamespaceFactory() {
            @Override
            public Namespace of(Logger logger, String tenant, String namespace, StorageInterface storage) {
                return Partial.of(Namespace.class, new WorkerNamespace(files, tenant, namespace));
            }
        };
        var storage = Partial.of(StorageInterface.class, files);
        return new InternalStorage(logger, StorageContext.forTask(run), storage, null, namespaces);
    }

    public InputStream get(String tenant, String namespace, URI uri) throws IOException {
        return new BufferedInputStream(new Download(call, call.ask("open", "uri", named(uri)).asInt()), CHUNK_BYTES);
    }

    public URI put(String tenant, String namespace, URI uri, InputStream content) throws IOException {
        try (content) {
            int file = call.ask("create", "uri", named(uri)).asInt();
            for (byte[] chunk; (chunk = content.readNBytes(CHUNK_BYTES)).length > 0; ) {
                call.ask("write", "file", file, "content", chunk);
            }
            return URI.create(call.ask("close_file", "file", file).asText());
        }
    }

    public boolean exists(String tenant, String namespace, URI uri) {
        try {
            return getAttributes(tenant, namespace, uri) != null;
        } catch (FileNotFoundException error) {
            return false;
        } catch (IOException error) {
            throw new UncheckedIOException(error); // A storage that is down must not look empty.
        }
    }

    public FileAttributes getAttributes(String tenant, String namespace, URI uri) throws IOException {
        JsonNode found = call.ask("stat", "uri", named(uri));
        return new Attributes(uri, found.get("size").asLong(), Instant.parse(found.get("modified").asText()));
    }

    public boolean delete(String tenant, String namespace, URI uri) throws IOException {
        return call.ask("delete", "uri", named(uri)).asBoolean();
    }

    /** Kestra names a file by a whole URI or by its path alone. */
    private static String named(URI uri) {
        return uri.getScheme() == null ? "kestra:///" + uri.toString().replaceFirst("^/+", "") : uri.toString();
    }

    private record Attributes(URI uri, long getSize, Instant modified) implements FileAttributes {
        public String getFileName() { return Path.of(uri.getPath()).getFileName().toString(); }
        public long getLastModifiedTime() { return modified.toEpochMilli(); }
        public long getCreationTime() { return modified.toEpochMilli(); }
        public FileType getType() { return FileType.File; }
        public Map<String, String> getMetadata() { return Map.of(); }
    }

    private static final class Download extends InputStream {
        // Every InputStreamReader reads through the first. The second copies its rows to a file, and parses that.
        private static final Set<String> TEXT_READERS =
            Set.of("sun.nio.cs.StreamDecoder", "io.kestra.plugin.jdbc.AbstractJdbcBatch");

        private final Call call;
        private final int file;
        private boolean hasBegun;

        Download(Call call, int file) {
            this.call = call;
            this.file = file;
        }

        @Override
        public int read() throws IOException {
            byte[] one = new byte[1];
            return read(one, 0, 1) < 0 ? -1 : one[0] & 0xff;
        }

        @Override
        public int read(byte[] buffer, int offset, int length) throws IOException {
            if (!hasBegun && TEXT_READERS.contains(reader())) {
                call.ask("turn_to_text", "file", file);
            }
            hasBegun = true;
            byte[] chunk = call.ask("read", "file", file, "size", Math.min(length, CHUNK_BYTES)).binaryValue();
            System.arraycopy(chunk, 0, buffer, offset, chunk.length);
            return chunk.length == 0 && length > 0 ? -1 : chunk.length;
        }

        @Override
        public void close() throws IOException {
            call.ask("close_file", "file", file);
        }

        /** Names the class that is reading this stream, through any of Java's plain wrappers. */
        private static String reader() {
            return StackWalker.getInstance().walk(frames -> frames
                .map(StackWalker.StackFrame::getClassName)
                .dropWhile(name -> name.equals(Download.class.getName()) || name.startsWith("java.io."))
                .findFirst()
                .orElse(""));
        }
    }
}
