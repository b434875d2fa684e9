package io.kestra.core.runners;

import com.fasterxml.jackson.databind.*;
import com.fasterxml.jackson.databind.annotation.JsonDeserialize;
import com.fasterxml.jackson.databind.deser.BeanDeserializerBase;
import com.fasterxml.jackson.databind.deser.DefaultDeserializationContext;
import com.fasterxml.jackson.databind.deser.SettableBeanProperty;
import com.fasterxml.jackson.databind.deser.std.EnumDeserializer;
import io.kestra.core.models.Plugin;
import io.kestra.core.models.property.Property;
import io.kestra.core.models.tasks.RunnableTask;
import io.kestra.core.models.tasks.Task;
import io.kestra.core.models.triggers.AbstractTrigger;
import io.kestra.core.models.triggers.PollingTriggerInterface;
import io.kestra.core.models.triggers.RealtimeTriggerInterface;
import io.kestra.core.plugins.PluginClassLoader;
import io.kestra.core.serializers.JacksonMapper;
import io.swagger.v3.oas.annotations.Hidden;
import io.swagger.v3.oas.annotations.media.Schema;
import jakarta.validation.constraints.NotBlank;
import jakarta.validation.constraints.NotEmpty;
import jakarta.validation.constraints.NotNull;
import java.io.File;
import java.lang.reflect.Field;
import java.net.URL;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.*;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import org.apache.commons.lang3.reflect.FieldUtils;

/**
 * Writes `types.json` beside each jar that it is given, in the form of `JavaType` in folder.py.
 *
 * <p>It asks the deserializer that will read the properties. Kestra's JSON Schema leaves out hidden and
 * deprecated ones, which working flows use.
 */
public final class Types {
    private static final int DEPTH_MAX = 3;
    // These are the ways into Kestra's database and queues, as a class file spells them.
    private static final Pattern SERVER_CLASS =
        Pattern.compile("io/kestra/[a-z/]+/(\\w+RepositoryInterface|QueueInterface|Execution(Log)?Service)");
    private static final ObjectMapper JSON = JacksonMapper.ofJson();
    private static final DeserializationConfig CONFIG = JSON.getDeserializationConfig();
    private static final DeserializationContext DESERIALIZERS =
        ((DefaultDeserializationContext) JSON.getDeserializationContext()).createDummyInstance(CONFIG);

    public static void main(String[] jars) throws Exception {
        for (String path : jars) {
            URL jar = new File(path).toURI().toURL();
            var loader = PluginClassLoader.of(jar, new URL[] {jar}, Types.class.getClassLoader());
            Thread.currentThread().setContextClassLoader(loader);
            Map<String, Object> types = new TreeMap<>();
            for (Plugin plugin : ServiceLoader.load(Plugin.class, loader)) {
                if (kind(plugin) != null && !plugin.getClass().isAnnotationPresent(Hidden.class)) {
                    types.put(plugin.getClass().getName(), describe(plugin));
                }
            }
            JSON.writeValue(new File(new File(path).getParentFile(), "types.json"), types);
        }
        System.exit(0); // A plugin's class may have started a thread.
    }

    private static String kind(Plugin plugin) {
        return switch (plugin) {
            case RunnableTask<?> task -> "task";
            case RealtimeTriggerInterface trigger -> "realtime trigger";
            case PollingTriggerInterface trigger -> "polling trigger";
            default -> null;
        };
    }

    private static Map<String, Object> describe(Plugin plugin) throws Exception {
        Class<?> type = plugin.getClass();
        Map<String, Object> properties = new TreeMap<>();
        var bean = (BeanDeserializerBase) DESERIALIZERS.findRootValueDeserializer(JSON.constructType(type));
        for (var entry : propertiesOf(bean).entrySet()) {
            SettableBeanProperty property = entry.getValue();
            Class<?> owner = property.getMember().getDeclaringClass();
            if (owner == Task.class || owner == AbstractTrigger.class) {
                continue;
            }
            Field field = FieldUtils.getField(type, property.getName(), true);
            Object preset = field == null ? null : field.get(plugin);
            boolean hasAliases = !property.findAliases(CONFIG).isEmpty();
            boolean isNeeded = Stream.of(NotNull.class, NotBlank.class, NotEmpty.class)
                .anyMatch(mark -> property.getAnnotation(mark) != null);
            Schema about = property.getAnnotation(Schema.class);
            Map<String, Object> described = new HashMap<>();
            described.put("shape", shape(property, 0));
            described.put("required", isNeeded && preset == null && !hasAliases);
            described.put("default", isPlain(preset) ? preset.toString() : null);
            described.put("description", about == null ? "" : about.title().replaceAll("\\s+", " "));
            properties.put(entry.getKey(), described);
        }
        Schema about = type.getAnnotation(Schema.class);
        String description = about == null ? "" : (about.title() + "\n\n" + about.description()).strip();
        return Map.of("kind", kind(plugin), "aliases", new TreeSet<>(Plugin.getAliases(type)),
            "description", description, "properties", properties, "server_classes", serverClasses(type));
    }

    /** Finds the classes of Kestra's server that a type, or one that it extends, refers to. */
    private static Set<String> serverClasses(Class<?> type) throws Exception {
        Set<String> found = new TreeSet<>();
        for (Class<?> each = type; each != Object.class; each = each.getSuperclass()) {
            try (var file = each.getResourceAsStream("/" + each.getName().replace('.', '/') + ".class")) {
                String code = new String(file.readAllBytes(), StandardCharsets.ISO_8859_1);
                SERVER_CLASS.matcher(code).results().forEach(match -> found.add(match.group(1)));
            }
        }
        return found;
    }

    private static boolean isPlain(Object value) {
        return Stream.of(Property.class, String.class, Number.class, Boolean.class, Enum.class, Duration.class)
            .anyMatch(type -> type.isInstance(value));
    }

    private static Map<String, SettableBeanProperty> propertiesOf(BeanDeserializerBase bean) {
        Map<String, SettableBeanProperty> found = new TreeMap<>();
        bean.properties().forEachRemaining(property -> {
            found.put(property.getName(), property);
            property.findAliases(CONFIG).forEach(alias -> found.put(alias.getSimpleName(), property));
        });
        return found;
    }

    private static Object shape(SettableBeanProperty property, int depth) throws Exception {
        return property.getAnnotation(JsonDeserialize.class) == null ? shape(property.getType(), depth) : "any";
    }

    private static Object shape(JavaType type, int depth) throws Exception {
        if (type.hasRawClass(Property.class)) {
            return shape(type.containedTypeOrUnknown(0), depth);
        }
        if (type.isCollectionLikeType() || type.isMapLikeType()) {
            return Map.of(type.isMapLikeType() ? "map" : "list", shape(type.getContentType(), depth));
        }
        return switch (type.getRawClass().getSimpleName()) {
            case "String", "URI", "Character", "char" -> "text";
            case "Boolean", "boolean" -> "boolean";
            case "Integer", "int", "Long", "long" -> "integer";
            case "Double", "double", "Float", "float", "BigDecimal" -> "number";
            case "Duration" -> "duration";
            default -> depth < DEPTH_MAX && (type.isConcrete() || type.isEnumType()) ? ownShape(type, depth) : "any";
        };
    }

    /** A class that reads itself in a way of its own may accept anything, so it is checked only when it runs. */
    private static Object ownShape(JavaType type, int depth) throws Exception {
        JsonDeserializer<?> deserializer = DESERIALIZERS.findRootValueDeserializer(type);
        if (deserializer instanceof EnumDeserializer) {
            return Map.of("choices", type.getRawClass().getEnumConstants());
        }
        if (!(deserializer instanceof BeanDeserializerBase bean)
            || bean.getValueInstantiator().canCreateFromString()
            || bean.getValueInstantiator().canCreateUsingDelegate()
            || CONFIG.introspect(type).findAnySetterAccessor() != null) {
            return "any";
        }
        Map<String, Object> fields = new TreeMap<>();
        for (var entry : propertiesOf(bean).entrySet()) {
            fields.put(entry.getKey(), shape(entry.getValue(), depth + 1));
        }
        return fields.isEmpty() ? "any" : Map.of("fields", fields);
    }
}
