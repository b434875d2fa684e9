import { type Changes, executionLink, go, parameter, queryString } from "../address";
import { api, flowApi, write } from "../api/client";
import { useLive } from "../api/live";
import type { Execution, Flow, Outline, TaskRun, Why } from "../api/types";
import { Action } from "../parts/action";
import { Field, Notice } from "../parts/basics";
import { InputFields, multipart } from "../parts/inputs";
import { mayApprove } from "../roles";
import { useSession } from "../session";
import { isFinal } from "../states";
import { Migrate } from "./migration";
import { isImported, nameOf, runsOf } from "./runs";

const PAUSES_MAX = 12; // A further pause gets its button once its task run is selected.

const actionUrl = (execution: Execution, action: string, query: Changes = {}) =>
  api(`/executions/${execution.id}/${action}${queryString(query)}`);

const pauseOf = ({ id, state }: Execution | TaskRun) => ({
  taskRunId: id,
  ifPausedAt: state.histories.at(-1)?.date,
});

export function Actions({ execution, outline, why }: { execution: Execution; outline?: Outline; why?: Why }) {
  const state = execution.state.current;
  const seen = { ifAttempt: execution.metadata.attemptNumber };
  const runs = runsOf(execution);
  const pauses = runs.flatMap((run) => {
    const node =
      run.state.current === "PAUSED" ? outline?.nodes.find(({ id }) => id === run.taskId) : undefined;
    return node?.onResume ? [{ run, description: node.description, inputs: node.onResume }] : [];
  });
  const session = useSession();
  const offered = pauses
    .filter(({ run }) => mayApprove(session, run.approval))
    .filter(({ run }, place) => place < PAUSES_MAX || run.id === parameter("taskRunId"));
  const isPausedByHand =
    state === "PAUSED" && why?.waits.some(({ kind, taskId }) => kind === "person" && !taskId);
  // A failed execution whose subflow has since succeeded has no failed task run left.
  const mayRestart =
    state === "FAILED" ? runs.length > 0 : runs.some((run) => run.state.current === "FAILED");

  async function restart(fields: FormData) {
    const url = actionUrl(execution, "restart", { ...seen, revision: String(fields.get("revision") ?? "") });
    const made = await write<Execution>("POST", url);
    if (made.id !== execution.id) go(executionLink(made, made.id));
  }

  if (isImported(execution)) return null;
  return (
    <>
      {state === "RUNNING" && (
        <Action label="Pause" run={() => write("POST", actionUrl(execution, "pause", seen))} />
      )}
      {isPausedByHand && (
        <Action
          label={pauses.length ? "Undo the pause by hand" : "Resume"}
          needs="approver"
          kind="primary"
          run={() => write("POST", actionUrl(execution, "resume", pauseOf(execution)))}
        />
      )}
      {offered.map(({ run, description, inputs }) => (
        <Action
          key={run.id}
          needs="approver"
          label={pauses.length > 1 ? `Resume ${nameOf(run)}` : "Resume"}
          kind="primary"
          title={`Resume ${nameOf(run)}`}
          run={(fields) =>
            write("POST", actionUrl(execution, "resume", pauseOf(run)), multipart(inputs, fields))
          }
        >
          {description && <p class="text">{description}</p>}
          <InputFields inputs={inputs} />
        </Action>
      ))}
      {isFinal(state) && state !== "KILLED" && mayRestart && (
        <Action label="Restart" title="Restart this execution?" run={restart}>
          <p>What has failed is run again, and it goes on from there.</p>
          <RevisionField
            execution={execution}
            hint="The latest runs as a new execution, which keeps what has succeeded."
          />
        </Action>
      )}
      <Migrate execution={execution} />
      {isFinal(state) && <Replay execution={execution} />}
      {!isFinal(state) && (
        <Action
          label="Kill"
          kind="danger"
          title="Kill this execution?"
          run={() => write("DELETE", actionUrl(execution, "kill"))}
        >
          <p>Its tasks are stopped, and so are the executions that it has started.</p>
        </Action>
      )}
    </>
  );
}

export function Replay({ execution, from }: { execution: Execution; from?: TaskRun }) {
  async function replay(fields: FormData, requestKey: Record<string, string>) {
    const url = actionUrl(execution, "replay", {
      taskRunId: from?.id,
      revision: String(fields.get("revision") ?? ""),
      ifAttempt: from && execution.metadata.attemptNumber,
    });
    const made = await write<Execution>("POST", url, undefined, requestKey);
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

function RevisionField({ execution, hint }: { execution: Execution; hint?: string }) {
  const latest = useLive<Flow>(flowApi(execution)).data?.revision;
  if (!latest || latest === execution.flowRevision) return null;
  return (
    <>
      <Notice tone="warn">The flow has changed since this ran.</Notice>
      <Field label="Revision" hint={hint}>
        <select name="revision">
          <option value="">{execution.flowRevision}, as before</option>
          <option value={latest}>{latest}, the latest</option>
        </select>
      </Field>
    </>
  );
}
