package io.kestra.core.runners;

import com.fasterxml.jackson.databind.JsonNode;
import io.kestra.core.models.Plugin;
import io.kestra.core.models.WorkerJobLifecycle;
import io.kestra.core.models.conditions.ConditionContext;
import io.kestra.core.models.executions.Execution;
import io.kestra.core.models.flows.Flow;
import io.kestra.core.models.flows.State;
import io.kestra.core.models.tasks.Output;
import io.kestra.core.models.tasks.RunnableTask;
import io.kestra.core.models.tasks.Task;
import io.kestra.core.models.triggers.AbstractTrigger;
import io.kestra.core.models.triggers.PollingTriggerInterface;
import io.kestra.core.models.triggers.RealtimeTriggerInterface;
import io.kestra.core.models.triggers.TriggerContext;
import io.kestra.core.plugins.DefaultPluginRegistry;
import io.kestra.core.serializers.JacksonMapper;
import io.micronaut.context.ApplicationContext;
import java.io.IOException;
import java.time.ZonedDateTime;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CancellationException;
import reactor.core.Exceptions;
import reactor.core.publisher.Flux;

/** Makes a task or a trigger from its properties, and calls it as Kestra's worker would. */
final class PluginRun {
    private final ApplicationContext beans;
    private final Call call;
    private final JsonNode start;
    private volatile Object plugin;
    private volatile boolean isKilled;

    PluginRun(ApplicationContext beans, Call call, JsonNode start) {
        this.beans = beans;
        this.call = call;
        this.start = start;
    }

    Map<String, Object> result() throws Exception {
        String name = start.get("type").asText();
        Class<?> type = DefaultPluginRegistry.getOrCreate().findClassByIdentifier(name);
        if (type == null) {
            throw new ClassNotFoundException("the JVM has no plugin with the type " + name + "; restart the worker");
        }
        Thread.currentThread().setContextClassLoader(type.getClassLoader());
        plugin = JacksonMapper.ofJson().readValue(start.get("properties").asText(), type);
        var context = new WorkerRunContext(beans, call, start, (Plugin) plugin);
        context.validate(plugin);
        if (isKilled) {
            throw new CancellationException();
        }
        if (plugin instanceof AbstractTrigger trigger) {
            context.setTrigger(trigger);
            watch(trigger, context);
            return Map.of();
        }
        context.setTask((Task) plugin);
        Output output = ((RunnableTask<?>) plugin).run(context);
        return output == null
            ? Map.of()
            : Map.of("outputs", output.toMap(), "state", output.finalState().orElse(State.Type.SUCCESS));
    }

    void kill() {
        isKilled = true;
        if (plugin instanceof WorkerJobLifecycle running) {
            running.kill();
        }
    }

    private void watch(AbstractTrigger trigger, RunContext context) throws Exception {
        var who = context.flowInfo();
        var flow = Flow.builder().tenantId(who.tenantId()).namespace(who.namespace()).id(who.id());
        var conditions = ConditionContext.builder().flow(flow.build()).runContext(context).build();
        var now = TriggerContext.builder()
            .tenantId(who.tenantId()).namespace(who.namespace()).flowId(who.id())
            .triggerId(trigger.getId()).date(ZonedDateTime.now())
            .build();
        if (trigger instanceof RealtimeTriggerInterface realtime) {
            try {
                // The plugin's own thread waits for each commit, so it acknowledges no message before that.
                Flux.from(realtime.evaluate(conditions, now)).doOnNext(each -> commit(List.of(each))).blockLast();
            } finally {
                realtime.stop();
            }
        } else {
            commit(((PollingTriggerInterface) trigger).evaluate(conditions, now).stream().toList());
        }
    }

    private void commit(List<Execution> executions) {
        try {
            call.ask("commit", "events", executions.stream().map(each -> each.getTrigger().getVariables()).toList());
        } catch (IOException error) {
            throw Exceptions.propagate(error);
        }
    }
}
