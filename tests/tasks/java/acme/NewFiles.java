package com.acme;

import io.kestra.core.models.conditions.ConditionContext;
import io.kestra.core.models.executions.Execution;
import io.kestra.core.models.triggers.*;
import java.io.File;
import java.io.FileInputStream;
import java.time.Duration;
import java.util.*;

/** Fires for one new file at each poll, and remembers it as Kestra's own file triggers do. */
public class NewFiles extends AbstractTrigger implements PollingTriggerInterface {
    public Duration interval = Duration.ofMinutes(1);
    public String folder;
    public boolean deletes;

    @Override
    public Duration getInterval() { return interval; }

    @Override
    public Optional<Execution> evaluate(ConditionContext conditions, TriggerContext now) throws Exception {
        var context = conditions.getRunContext();
        var seen = StatefulTriggerService.readState(context, "seen", Optional.empty());
        for (File file : new TreeSet<>(List.of(new File(context.render(folder)).listFiles()))) {
            var entry = StatefulTriggerService.Entry.candidate(file.getName(), "1", null);
            if (StatefulTriggerService.computeAndUpdateState(seen, entry, StatefulTriggerInterface.On.CREATE).fire()) {
                StatefulTriggerService.writeState(context, "seen", seen, Optional.empty());
                if (new File(folder + ".broken").exists()) {
                    throw new IllegalStateException("failed after writing its state");
                }
                var uri = context.storage().putFile(new FileInputStream(file), file.getName());
                if (deletes) {
                    file.delete();
                }
                return Optional.of(TriggerService.generateExecution(this, conditions, now, Map.of("name", file.getName(), "uri", uri.toString())));
            }
        }
        return Optional.empty();
    }
}
