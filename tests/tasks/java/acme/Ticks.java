package com.acme;

import io.kestra.core.models.conditions.ConditionContext;
import io.kestra.core.models.executions.Execution;
import io.kestra.core.models.tasks.Output;
import io.kestra.core.models.triggers.*;
import java.io.ByteArrayInputStream;
import java.net.URI;
import org.reactivestreams.Publisher;
import reactor.core.publisher.Flux;

/** Fires three times, each with a file, and then waits. */
public class Ticks extends AbstractTrigger implements RealtimeTriggerInterface {
    public record Tick(int number, URI uri, long pid) implements Output {}

    @Override
    public Publisher<Execution> evaluate(ConditionContext conditions, TriggerContext now) {
        return Flux.range(1, 3).<Execution>handle((number, sink) -> {
            try {
                URI uri = conditions.getRunContext().storage().putFile(new ByteArrayInputStream(new byte[number]), "tick");
                var tick = new Tick(number, uri, ProcessHandle.current().pid());
                sink.next(TriggerService.generateRealtimeExecution(this, conditions, now, tick));
            } catch (Exception error) {
                sink.error(error);
            }
        }).concatWith(Flux.never());
    }
}
