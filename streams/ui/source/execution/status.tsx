// The first thing on an execution's page: what it waits for, or why it did not succeed.

import type { ComponentChildren } from "preact";
import { executionLink, flowLink, link, queryString } from "../address";
import type { Cause, Execution, Outline, Why } from "../api/types";
import { SendEvent } from "../events/send";
import { numberText, uncoloured, withLocalDates } from "../format";
import { Notice } from "../parts/basics";
import { isFinal, TONES } from "../states";
import { isImported } from "./runs";

const WAITS_MAX = 3;

export function Status({ execution, outline, why }: { execution: Execution; outline?: Outline; why?: Why }) {
  const state = execution.state.current;
  const waits = isFinal(state) ? [] : (why?.waits ?? []);
  const lines: ComponentChildren[] = waits
    .slice(0, WAITS_MAX)
    .map((wait) => waitLine(execution, wait, outline));
  if (isFinal(state) && why?.state === state) lines.push(...causeLines(execution, why.causes ?? []));
  if (execution.truncated) lines.unshift("History is behind, so some of its task runs are not shown yet.");
  if (isImported(execution)) lines.push("It ran on Kestra, so it cannot be restarted or replayed.");
  if (isFinal(state) && !lines.length) return null;
  return (
    <Notice tone={TONES[state]}>
      {!lines.length && <p>It is {state.toLowerCase()}.</p>}
      {lines.map((line, place) => (
        <p key={place}>{line}</p>
      ))}
      {waits.length > WAITS_MAX && <p class="muted">And {numberText(waits.length - WAITS_MAX)} more.</p>}
    </Notice>
  );
}

/** Describes the root cause first, and then each caller up to this execution. */
function causeLines(execution: Execution, causes: Cause[]): ComponentChildren[] {
  const [root, ...callers] = causes.toReversed();
  if (!root) {
    const isMended = execution.state.current === "FAILED" && execution.taskRunList?.length;
    return isMended && !isImported(execution)
      ? ["No failed task run accounts for its state. If a subflow has been mended, Restart goes on."]
      : [];
  }
  const error = uncoloured(root.error ?? "");
  if (!root.taskId && !callers.length) return [error];
  return [
    <>
      {causeLink(execution, root)} {root.state === "FAILED" ? "failed" : `ended as ${root.state}`}
      {error ? `: ${error}` : "."}
    </>,
    ...callers.map((caller) => <>Called by {causeLink(execution, caller)}</>),
  ];
}

function causeLink(execution: Execution, cause: Cause) {
  const { executionId, taskId, taskRunId, values, namespace, flowId } = cause;
  const task = taskId && (values ? `${taskId} [${values.join(", ")}]` : taskId);
  const flow = executionId !== execution.id && `${namespace}.${flowId}`;
  return (
    <a href={executionLink(cause, executionId) + queryString({ taskRunId })}>
      {[task, flow].filter(Boolean).join(" of ")}
    </a>
  );
}

// The link to a child names its parent's flow. That is harmless, since the page reads only the id.
function waitLine(execution: Execution, wait: Why["waits"][number], outline?: Outline) {
  const { kind, message, executionId, taskId, word, event, key, pool } = wait;
  const ofKey = queryString({ executionId: key === undefined ? undefined : execution.id });
  const queue = pool ? link("pools", pool) : flowLink(execution, "concurrency") + ofKey;
  const description = kind === "person" && outline?.nodes.find(({ id }) => id === taskId)?.description;
  return (
    <>
      {message
        .split("`")
        .map((words, place) => (place % 2 ? <b key={place}>{words}</b> : withLocalDates(words)))}{" "}
      {executionId && <a href={executionLink(execution, executionId)}>Open it</a>}
      {event && key && <SendEvent namespace={execution.namespace} name={event} shownKey={key} />}
      {word && <a href={queue}>See the queue</a>}
      {description && `\n${description.trim()}`}
    </>
  );
}
