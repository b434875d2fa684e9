package io.kestra.core.runners;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import com.fasterxml.jackson.databind.JsonNode;
import io.kestra.core.repositories.ArrayListTotal;
import io.kestra.core.storages.kv.KVEntry;
import io.kestra.core.storages.kv.KVMetadata;
import io.kestra.core.storages.kv.KVValue;
import io.kestra.core.storages.kv.KVValueAndMetadata;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;

/** The methods of a KVStore, over the worker's key-value store. */
record WorkerKeyValues(Call call, String namespace) {
    private static final String BYTES = "$bytes"; // JSON has no bytes, so they are Latin-1 text under this key.

    public void put(String key, KVValueAndMetadata given, boolean overwrite) throws IOException {
        Object value = given.value();
        String type = switch (value) {
            case Instant instant -> "DATETIME";
            case LocalDate date -> "DATE";
            case Duration duration -> "DURATION";
            case null, default -> null;
        };
        if (value instanceof byte[] bytes) {
            value = Map.of(BYTES, new String(bytes, ISO_8859_1));
        }
        KVMetadata about = given.metadata() == null ? new KVMetadata(Map.of()) : given.metadata();
        call.ask("set_value", "namespace", namespace, "key", key, "type", type, "overwrite", overwrite,
            "value", type == null ? value : value.toString(),
            "description", about.getDescription(), "expires", about.getExpirationDate());
    }

    public Optional<KVValue> getValue(String key) throws IOException {
        JsonNode entry = call.ask("get_value", "namespace", namespace, "key", key);
        if (entry.isNull()) {
            return Optional.empty();
        }
        JsonNode value = entry.get("value");
        return Optional.of(new KVValue(switch (entry.path("type").asText()) {
            case "DATETIME" -> Instant.parse(value.asText());
            case "DATE" -> LocalDate.parse(value.asText());
            case "DURATION" -> Duration.parse(value.asText());
            default -> value.has(BYTES)
                ? value.get(BYTES).asText().getBytes(ISO_8859_1)
                : Channel.JSON.treeToValue(value, Object.class);
        }));
    }

    public Optional<KVEntry> get(String key) throws IOException {
        JsonNode entry = call.ask("get_value", "namespace", namespace, "key", key);
        return entry.isNull() ? Optional.empty() : Optional.of(new KVEntry(
            namespace, key, entry.get("revision").asInt(), entry.get("description").textValue(),
            instant(entry.get("created")), instant(entry.get("updated")), instant(entry.get("expires"))));
    }

    public boolean delete(String key) throws IOException {
        return call.ask("delete_value", "namespace", namespace, "key", key).asBoolean();
    }

    public ArrayListTotal<KVEntry> list() throws IOException {
        List<KVEntry> entries = new ArrayList<>();
        for (JsonNode key : call.ask("keys", "namespace", namespace)) {
            get(key.asText()).ifPresent(entries::add);
        }
        return new ArrayListTotal<>(entries, entries.size());
    }

    private static Instant instant(JsonNode text) {
        return text.isNull() ? null : Instant.parse(text.asText());
    }
}
