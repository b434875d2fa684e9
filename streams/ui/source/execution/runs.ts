// What can be worked out from an execution's task runs.

import type { Execution, TaskRun } from "../api/types";
import { isFinal, type State } from "../states";

export const runsOf = (execution: Execution) => execution.taskRunList ?? [];

/** A Loop's pass is a run of the task `LOOP.pass`, which the flow's source does not have. */
export const isPass = (run: TaskRun) => run.taskId.endsWith(".pass");

export const IMPORTED = "system.importedFrom";

/** One that ran on Kestra can only be read or deleted. */
export const isImported = ({ labels }: Execution) => labels.some(({ key }) => key === IMPORTED);

export const nameOf = (run: TaskRun) =>
  run.value === undefined ? run.taskId : `${run.taskId} [${run.value}]`;

/** The values of the loops around a task run, outermost first. */
export function loopValuesOf(execution: Execution, runId: unknown): string[] {
  const run = runsOf(execution).find(({ id }) => id === runId);
  return run
    ? [...loopValuesOf(execution, run.parentTaskRunId), ...(run.value === undefined ? [] : [run.value])]
    : [];
}

/** Whether nothing runs any more. The tasks of `afterExecution` still run once the state is final. */
export const isAtRest = (execution: Execution) =>
  isFinal(execution.state.current) && runsOf(execution).every((run) => isFinal(run.state.current));

/** Puts each task run under its parent, and otherwise in the order in which they were made. */
export function asTree(runs: TaskRun[]): { run: TaskRun; depth: number }[] {
  const known = new Set(runs.map(({ id }) => id));
  const families = Map.groupBy(runs, ({ parentTaskRunId = "" }) =>
    known.has(parentTaskRunId) ? parentTaskRunId : "",
  );
  const under = (parent: string, depth: number): ReturnType<typeof asTree> =>
    (families.get(parent) ?? []).flatMap((run) => [{ run, depth }, ...under(run.id, depth + 1)]);
  return under("", 0);
}

const MOST_TELLING_FIRST: State[] = ["FAILED", "KILLED", "PAUSED", "RUNNING", "RETRYING", "WARNING"];

/** By task id: how many runs it has, and the most notable of their states. */
export function summariesOf(execution: Execution) {
  const summaries = new Map<string, { state: State; count: number }>();
  for (const [taskId, runs] of Map.groupBy(runsOf(execution), (run) => run.taskId)) {
    const states = new Set(runs.map((run) => run.state.current));
    const candidates = [
      ...MOST_TELLING_FIRST,
      ...[...states].filter((each) => !isFinal(each)),
      "SUCCESS" as const,
      ...states,
    ];
    const state = candidates.find((each) => states.has(each));
    if (state) summaries.set(taskId, { state, count: runs.length });
  }
  return summaries;
}
