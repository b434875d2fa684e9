package io.kestra.core.runners;

import ch.qos.logback.classic.Level;
import ch.qos.logback.classic.LoggerContext;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.classic.spi.ThrowableProxyUtil;
import ch.qos.logback.classic.util.LogbackMDCAdapter;
import ch.qos.logback.core.UnsynchronizedAppenderBase;
import com.fasterxml.jackson.databind.JsonNode;
import io.kestra.core.assets.AssetManagerFactory;
import io.kestra.core.exceptions.IllegalVariableEvaluationException;
import io.kestra.core.models.Plugin;
import io.kestra.core.models.executions.AbstractMetricEntry;
import io.kestra.core.plugins.PluginConfigurations;
import io.kestra.core.serializers.JacksonMapper;
import io.kestra.core.storages.kv.KVStore;
import io.kestra.core.utils.VersionProvider;
import io.micronaut.context.ApplicationContext;
import jakarta.validation.ConstraintViolationException;
import jakarta.validation.Validator;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.*;
import org.slf4j.Logger;

/** What a plugin is given. The worker renders its templates, so that it knows which secrets were read. */
@SuppressWarnings({"unchecked", "removal"})
final class WorkerRunContext extends DefaultRunContext {
    private final ApplicationContext beans;
    private final Call call;
    private final JsonNode start;
    private final WorkingDir workingDir;
    private final Logger logger;

    WorkerRunContext(ApplicationContext beans, Call call, JsonNode start, Plugin plugin) {
        this.beans = beans;
        this.call = call;
        this.start = start;
        Path folder = Path.of(start.get("folder").asText());
        workingDir = new LocalWorkingDir(folder.getParent(), folder.getFileName().toString());
        logger = newLogger();
        setVariables(Channel.JSON.convertValue(start.get("variables"), JacksonMapper.MAP_TYPE_REFERENCE));
        setTriggerExecutionId(start.at("/variables/execution/id").asText());
        setPluginConfiguration(beans.getBean(PluginConfigurations.class)
            .getConfigurationByPluginTypeOrAliases(plugin.getClass().getName(), plugin.getClass()));
        setStorage(WorkerFiles.storage(call, logger, start.get("variables")));
    }

    @Override
    public String render(String template) throws IllegalVariableEvaluationException {
        return render(template, Map.of());
    }

    @Override
    public String render(String template, Map<String, Object> extra) throws IllegalVariableEvaluationException {
        return template == null ? null : Objects.requireNonNullElse((String) renderAll(template, extra), "");
    }

    @Override
    public List<String> render(List<String> templates) throws IllegalVariableEvaluationException {
        return render(templates, Map.of());
    }

    @Override
    public List<String> render(List<String> templates, Map<String, Object> extra)
        throws IllegalVariableEvaluationException {
        return (List<String>) renderAll(templates, extra);
    }

    @Override
    public Set<String> render(Set<String> templates) throws IllegalVariableEvaluationException {
        return render(templates, Map.of());
    }

    @Override
    public Set<String> render(Set<String> templates, Map<String, Object> extra)
        throws IllegalVariableEvaluationException {
        return (Set<String>) renderAll(templates, extra);
    }

    @Override
    public Map<String, Object> render(Map<String, Object> templates) throws IllegalVariableEvaluationException {
        return render(templates, Map.of());
    }

    @Override
    public Map<String, Object> render(Map<String, Object> templates, Map<String, Object> extra)
        throws IllegalVariableEvaluationException {
        return (Map<String, Object>) renderAll(templates, extra);
    }

    @Override
    public Map<String, String> renderMap(Map<String, String> templates, Map<String, Object> extra)
        throws IllegalVariableEvaluationException {
        var rendered = (Map<String, String>) renderAll(templates, extra);
        if (rendered != null) {
            rendered.values().removeIf(Objects::isNull);
        }
        return rendered;
    }

    @Override
    public Object renderTyped(String template) throws IllegalVariableEvaluationException {
        JsonNode value = template == null ? null : askAbout("evaluate", template, Map.of());
        return Channel.JSON.convertValue(value, Object.class);
    }

    /** Only text goes to the worker, so that the dates and bytes in a row keep their types. */
    private Object renderAll(Object value, Map<String, Object> extra) throws IllegalVariableEvaluationException {
        if (value instanceof String text && (text.contains("{{") || text.contains("{%") || text.contains("{#"))) {
            return askAbout("render", text, extra).textValue();
        }
        if (value instanceof Map<?, ?> entries) {
            Map<Object, Object> rendered = new LinkedHashMap<>();
            for (var entry : entries.entrySet()) {
                rendered.putIfAbsent(renderAll(entry.getKey(), extra), renderAll(entry.getValue(), extra));
            }
            return rendered;
        }
        if (value instanceof Collection<?> items) {
            Collection<Object> rendered = value instanceof Set ? new LinkedHashSet<>() : new ArrayList<>();
            for (Object item : items) {
                rendered.add(renderAll(item, extra));
            }
            return rendered;
        }
        return value;
    }

    private JsonNode askAbout(String request, String template, Map<String, Object> extra)
        throws IllegalVariableEvaluationException {
        // A plugin may pass back what `getVariables` gave it, which would hide the worker's fuller values.
        Map<String, Object> added = new HashMap<>(extra == null ? Map.of() : extra);
        added.entrySet().removeAll(getVariables().entrySet());
        try {
            return call.ask(request, "template", template, "extra", added);
        } catch (IOException error) {
            throw new IllegalVariableEvaluationException(error.getMessage());
        }
    }

    /** The worker seals the outputs and masks the log, as it does for any secret. */
    @Override
    public String encrypt(String text) {
        tell("keep_secret", "text", text);
        return text;
    }

    @Override
    public String decrypt(String text) { return text; }

    @Override
    public <T> RunContext metric(AbstractMetricEntry<T> metric) {
        Object value = metric.getValue() instanceof Duration time ? time.toNanos() / 1e6 : metric.getValue();
        tell("metric", "type", metric.getType(), "name", metric.getName(), "value", value, "tags", metric.getTags());
        return this;
    }

    @Override
    public <T> void validate(T bean) {
        var violations = beans.getBean(Validator.class).validate(bean);
        if (!violations.isEmpty()) {
            throw new ConstraintViolationException(violations);
        }
    }

    @Override
    public AclChecker acl() {
        return new AclChecker() { // As for every task, a tenant's namespaces are open to each other.
            public AllowedResources allowAllNamespaces() { return () -> {}; }
            public AllowedResources allowNamespace(String namespace) { return () -> {}; }
            public AllowedResources allowNamespaces(List<String> namespaces) { return () -> {}; }
        };
    }

    @Override
    public KVStore namespaceKv(String namespace) {
        return Partial.of(KVStore.class, new WorkerKeyValues(call, namespace));
    }

    @Override public Logger logger() { return logger; }
    @Override public URI logFileURI() { return null; }
    @Override public WorkingDir workingDir() { return workingDir; }
    @Override public LocalPath localPath() { return new LocalPathFactory(List.of()).createLocalPath(this); }
    @Override public ApplicationContext getApplicationContext() { return beans; }
    @Override public Services services() { return new Services(beans); }
    @Override public String version() { return beans.getBean(VersionProvider.class).getVersion(); }
    @Override public AssetEmitter assets() { return new AssetManagerFactory().of(false); }
    @Override public SDK sdk() { return Optional::empty; }
    @Override public InputAndOutput inputAndOutput() { throw Partial.unsupported("RunContext.inputAndOutput"); }
    @Override public boolean isInitialized() { return true; }
    @Override public DefaultRunContext clone() { return this; }
    @Override public RunContext cloneForPlugin(Plugin plugin) { return new WorkerRunContext(beans, call, start, plugin); }

    private void tell(String request, Object... arguments) {
        try {
            call.ask(request, arguments);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    /** Each call has a logging context of its own, as in Kestra, since a shared one keeps its loggers. */
    private Logger newLogger() {
        var logging = new LoggerContext();
        logging.setMDCAdapter(new LogbackMDCAdapter());
        var appender = new UnsynchronizedAppenderBase<ILoggingEvent>() {
            @Override
            protected void append(ILoggingEvent event) {
                tell("log", "level", event.getLevel().toString(), "message", event.getFormattedMessage());
                if (event.getThrowableProxy() != null) {
                    tell("log", "level", "TRACE", "message", ThrowableProxyUtil.asString(event.getThrowableProxy()));
                }
            }
        };
        appender.setContext(logging);
        appender.start();
        var made = logging.getLogger("task");
        made.setLevel(Level.TRACE);
        made.addAppender(appender);
        return made;
    }
}
