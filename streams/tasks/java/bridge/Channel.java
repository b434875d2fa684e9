package io.kestra.core.runners;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import io.kestra.core.serializers.JacksonMapper;
import java.io.BufferedReader;
import java.io.FileOutputStream;
import java.io.FileReader;
import java.io.IOException;
import java.io.OutputStream;
import java.nio.charset.StandardCharsets;
import java.util.Map;

/** The lines that pass between the JVM and its worker. */
final class Channel {
    private static final int MESSAGE_BYTES_MAX = 64_000_000;
    private static final JsonFactory ANY_LENGTH = JsonFactory.builder()
        .streamReadConstraints(StreamReadConstraints.builder().maxStringLength(Integer.MAX_VALUE).build())
        .build();

    /** Writes values as Kestra does, and reads every digit of a number. */
    static final ObjectMapper JSON = JacksonMapper.ofJson().copyWith(ANY_LENGTH)
        .enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS)
        .disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES)
        .configure(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES, false);

    private final BufferedReader input;
    private final OutputStream output;

    Channel(String inputPath, String outputPath) throws IOException {
        input = new BufferedReader(new FileReader(inputPath, StandardCharsets.UTF_8), 1 << 16);
        output = new FileOutputStream(outputPath);
    }

    /** Returns null once the worker has gone. */
    JsonNode receive() throws IOException {
        String line = input.readLine();
        return line == null ? null : JSON.readTree(line);
    }

    void send(long call, String name, Map<String, ?> arguments) throws IOException {
        byte[] head = (call + " " + name + " ").getBytes(StandardCharsets.UTF_8);
        byte[] body = JSON.writeValueAsBytes(arguments);
        if (body.length > MESSAGE_BYTES_MAX) {
            throw new IOException("%,d bytes of values are over the limit of %,d; store them in a file"
                .formatted(body.length, MESSAGE_BYTES_MAX));
        }
        synchronized (output) {
            output.write(head);
            output.write(body);
            output.write('\n');
        }
    }
}
