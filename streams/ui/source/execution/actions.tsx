import { executionLink, go, queryString } from "../address";
import { api, flowApi, write } from "../api/client";
import { useLive } from "../api/live";
import type { Execution, Flow, Outline, TaskRun } from "../api/types";
import { Action } from "../parts/action";
import { Field } from "../parts/basics";
import { InputFields, multipart } from "../parts/inputs";
import { isFinal } from "../states";
import { nameOf, runsOf } from "./runs";

export function Actions({ execution, outline }: { execution: Execution; outline?: Outline }) {
  const state = execution.state.current;
  const url = (action: string) => api(`/executions/${execution.id}/${action}`);
  const runs = runsOf(execution);
  const pause = runs.find((run) => run.state.current === "PAUSED");
  const asked = outline?.nodes.find(({ id }) => id === pause?.taskId)?.onResume ?? [];
  const hasFailures = runs.some((run) => run.state.current === "FAILED");
  return (
    <>
      {state === "RUNNING" && <Action label="Pause" run={() => write("POST", url("pause"))} />}
      {state === "PAUSED" && outline && (
        <Action
          key={pause?.id}
          label="Resume"
          kind="primary"
          title={pause && asked.length ? `Resume ${nameOf(pause)}` : undefined}
          run={(fields) => write("POST", url("resume"), multipart(asked, fields))}
        >
          <InputFields inputs={asked} />
        </Action>
      )}
      {isFinal(state) && state !== "KILLED" && hasFailures && (
        <Action label="Restart" title="Restart this execution?" run={() => write("POST", url("restart"))}>
          <p>Its failed task runs are run again, under the same id.</p>
        </Action>
      )}
      {isFinal(state) && <Replay execution={execution} />}
      {!isFinal(state) && (
        <Action
          label="Kill"
          kind="danger"
          title="Kill this execution?"
          run={() => write("DELETE", url("kill"))}
        >
          <p>Its tasks are stopped, and so are the executions that it has started.</p>
        </Action>
      )}
    </>
  );
}

export function Replay({ execution, from }: { execution: Execution; from?: TaskRun }) {
  async function replay(fields: FormData) {
    const query = queryString({ taskRunId: from?.id, revision: String(fields.get("revision") ?? "") });
    const made = await write<Execution>("POST", api(`/executions/${execution.id}/replay${query}`));
    go(executionLink(made, made.id));
  }
  return (
    <Action
      label={from ? "Replay from here" : "Replay"}
      title={`Replay from ${from ? nameOf(from) : "the start"}?`}
      run={replay}
    >
      <p>This makes a new execution, with the same inputs.</p>
      <RevisionField execution={execution} />
    </Action>
  );
}

function RevisionField({ execution }: { execution: Execution }) {
  const latest = useLive<Flow>(flowApi(execution)).data?.revision;
  if (!latest || latest === execution.flowRevision) return null;
  return (
    <Field label="Revision">
      <select name="revision">
        <option value="">{execution.flowRevision}, as before</option>
        <option value={latest}>{latest}, the latest</option>
      </select>
    </Field>
  );
}
