// The first thing on an execution's page: what it waits for, or why it did not succeed.

import type { ComponentChildren } from "preact";
import { executionLink, flowLink, queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Execution, TaskRun, Why } from "../api/types";
import { numberText } from "../format";
import { Notice } from "../parts/basics";
import { isFinal, TONES } from "../states";
import { culpritsOf, nameOf } from "./runs";

const LINES_MAX = 3;

export function Standing({ execution }: { execution: Execution }) {
  const state = execution.state.current;
  const why = useLive<Why>(isFinal(state) ? undefined : api(`/executions/${execution.id}/why`), {
    every: 1000,
    version: state,
  });
  const lines = isFinal(state)
    ? causesOf(execution)
    : (why.data?.waits ?? []).map((wait) => waitLine(execution, wait));
  if (execution.truncated) lines.unshift("History is behind, so some of its task runs are not shown yet.");
  if (isFinal(state) && !lines.length) return null;
  return (
    <Notice tone={TONES[state]}>
      {!lines.length && <p>It is {state.toLowerCase()}.</p>}
      {lines.slice(0, LINES_MAX).map((line, place) => (
        <p key={place}>{line}</p>
      ))}
      {lines.length > LINES_MAX && <p class="muted">And {numberText(lines.length - LINES_MAX)} more.</p>}
    </Notice>
  );
}

function causesOf(execution: Execution): ComponentChildren[] {
  const { reason, state } = execution;
  if (state.current === "SUCCESS") return [];
  const culprits = culpritsOf(execution, state.current);
  const isNews = reason && !culprits.some(({ error }) => error && reason.includes(error));
  return [...(isNews ? [reason] : []), ...culprits.map((run) => culpritLine(execution, run))];
}

const culpritLine = (execution: Execution, run: TaskRun) => (
  <>
    <a href={executionLink(execution, execution.id) + queryString({ taskRunId: run.id })}>{nameOf(run)}</a>
    {run.state.current === "FAILED" ? " failed" : ` ended as ${run.state.current}`}
    {run.error ? `: ${run.error}` : "."}
  </>
);

// A child's link has its parent's flow, which the page does not go by.
const waitLine = (execution: Execution, { kind, message, executionId }: Why["waits"][number]) => (
  <>
    {message.split("`").map((words, place) => (place % 2 ? <b key={place}>{words}</b> : words))}{" "}
    {executionId && <a href={executionLink(execution, executionId)}>Open it</a>}
    {kind === "slot" && <a href={flowLink(execution, "concurrency")}>See the queue</a>}
  </>
);
