package com.acme;

import com.fasterxml.jackson.annotation.JsonAlias;
import io.kestra.core.models.annotations.Plugin;
import io.kestra.core.models.executions.metrics.*;
import io.kestra.core.models.flows.State;
import io.kestra.core.models.property.Property;
import io.kestra.core.models.tasks.*;
import io.kestra.core.models.tasks.common.EncryptedString;
import io.kestra.core.runners.RunContext;
import io.swagger.v3.oas.annotations.media.Schema;
import jakarta.validation.constraints.*;
import java.math.BigDecimal;
import java.time.Duration;
import java.util.*;

@Schema(title = "Greets someone")
@Plugin(aliases = "com.acme.Hello")
public class Greet extends Task implements RunnableTask<Greet.Greeting> {
    public enum Tone { WARM, COLD, RUDE, SECRET }

    public static class Style {
        public Property<String> suffix;
        public Property<Boolean> loud;
    }

    public record Greeting(Object text, BigDecimal price, List<String> tags, boolean cold) implements Output {
        @Override
        public Optional<State.Type> finalState() {
            return cold ? Optional.of(State.Type.WARNING) : Optional.empty();
        }
    }

    @NotNull @Schema(title = "Whom to greet") public Property<String> name;
    @NotNull public Property<@Min(1) Integer> times = Property.ofValue(1);
    public Property<Tone> tone = Property.ofValue(Tone.WARM);
    public Property<BigDecimal> price;
    @JsonAlias("marks") public Property<List<String>> tags;
    public Style style = new Style();
    public String pool;
    public String pattern = "Hello {{ who }}, from {{ flow.namespace }}.{{ task.id }}";

    @Override
    public Greeting run(RunContext context) throws Exception {
        String who = context.render(name).as(String.class).orElseThrow();
        int count = context.render(times).as(Integer.class).orElseThrow();
        String text = context.render(pattern, Map.of("who", who.repeat(count)))
            + context.render(style.suffix).as(String.class).orElse("");
        Tone how = context.render(tone).as(Tone.class).orElseThrow();
        var greeting = new Greeting(how == Tone.SECRET ? EncryptedString.from(text, context) : text,
            context.render(price).as(BigDecimal.class).orElse(null),
            context.render(tags).asList(String.class), how == Tone.COLD);
        context.logger().info("Said {}", text);
        context.metric(Counter.of("greetings", count, "tone", how.name()));
        context.metric(io.kestra.core.models.executions.metrics.Timer.of("took", Duration.ofMillis(1500)));
        if (how == Tone.RUDE) {
            throw new RunnableTaskException("no greeting for " + who, new IllegalStateException("too rude"), greeting);
        }
        return greeting;
    }
}
