// A row for each task run. Its bar is pale while it waits, and solid for each attempt.

import { useMemo } from "preact/hooks";
import { parameter, setQuery } from "../address";
import type { Execution, Progress, TaskRun } from "../api/types";
import { now } from "../clock";
import { counted, durationText, elapsedText, endOf } from "../format";
import { Card, Empty } from "../parts/basics";
import { LongList } from "../parts/long-list";
import { isFinal, TONES } from "../states";
import { asTree, isAtRest, isPass, runsOf } from "./runs";

const ROW_HEIGHT = 28; // as in styles/execution.css

interface Span {
  start: number;
  end: number;
}

const select = (run?: TaskRun) => setQuery({ taskRunId: run?.id, taskId: null });

export function Timeline({ execution }: { execution: Execution }) {
  const rows = useMemo(() => asTree(runsOf(execution)), [execution]);
  const past = useMemo(() => spanOf(execution), [execution]);
  const isMoving = !isAtRest(execution);
  const span = isMoving ? { ...past, end: Math.max(past.end, now(true)) } : past;
  const selectedId = parameter("taskRunId");
  const selected = rows.findIndex(({ run }) => run.id === selectedId);

  function onKeyDown(event: KeyboardEvent) {
    const targets = { ArrowDown: selected + 1, ArrowUp: selected - 1, Home: 0, End: rows.length - 1 };
    const row = rows[targets[event.key as keyof typeof targets]];
    if (event.key === "Escape") select();
    if (!row) return;
    event.preventDefault();
    select(row.run);
  }

  const attributes = {
    class: "timeline",
    role: "listbox",
    "aria-label": "Task runs",
    "aria-activedescendant": selected < 0 ? undefined : selectedId,
    onKeyDown,
  } as const;
  return (
    <Card title="Timeline" tools={<span class="muted">{counted(rows.length, "task run")}</span>}>
      {rows.length ? (
        <>
          <Scale length={span.end - span.start} />
          <LongList
            count={rows.length}
            blockSize={25}
            rowHeight={ROW_HEIGHT}
            shownRow={selected}
            attributes={attributes}
          >
            {(from, to) =>
              rows
                .slice(from, to)
                .map((row) => (
                  <Row key={row.run.id} {...row} span={span} isSelected={row.run.id === selectedId} />
                ))
            }
          </LongList>
        </>
      ) : (
        <Empty>No task has run.</Empty>
      )}
    </Card>
  );
}

/** The time that the task runs cover. The execution's own could include a day in a queue. */
function spanOf(execution: Execution): Span {
  const span = { start: Number.POSITIVE_INFINITY, end: 0 };
  for (const { state } of runsOf(execution)) {
    span.start = Math.min(span.start, Date.parse(state.startDate));
    span.end = Math.max(span.end, Date.parse(state.endDate ?? state.startDate));
  }
  return span;
}

const Scale = ({ length }: { length: number }) => (
  <div class="run scale" aria-hidden="true">
    <span />
    <span />
    <span class="track">
      {[0, 0.25, 0.5, 0.75, 1].map((share) => (
        <span key={share} style={`--share: ${share * 100}%`}>
          {share ? durationText(length * share) : "0"}
        </span>
      ))}
    </span>
  </div>
);

function Row({
  run,
  depth,
  span,
  isSelected,
}: {
  run: TaskRun;
  depth: number;
  span: Span;
  isSelected: boolean;
}) {
  const { state, attempts = [] } = run;
  return (
    // biome-ignore lint/a11y/useKeyWithClickEvents lint/a11y/useFocusableInteractive: the list has the focus and the keys
    <div
      id={run.id}
      class="run"
      role="option"
      aria-selected={isSelected}
      onClick={() => select(isSelected ? undefined : run)}
    >
      <span class="name" style={`--depth: ${depth}`}>
        {isPass(run) ? "pass" : run.taskId} <span class="muted">{run.value}</span>
        {!!run.redeliveries?.length && <span class="muted"> · delivered again</span>}
      </span>
      <span class={`state ${TONES[state.current]}`}>
        {state.current}
        {attempts.length > 1 && ` ×${attempts.length}`}
      </span>
      <span class="track">
        <Bar progress={state} span={span} isPale={attempts.length > 0} />
        {attempts.map((attempt, number) => (
          // An attempt that is paused still says that it runs.
          <Bar
            key={number}
            progress={
              isFinal(attempt.state.current)
                ? attempt.state
                : { ...attempt.state, current: state.current, endDate: state.endDate }
            }
            span={span}
          />
        ))}
      </span>
      <span class="elapsed">{elapsedText(state, span.end)}</span>
    </div>
  );
}

function Bar({ progress, span, isPale }: { progress: Progress; span: Span; isPale?: boolean }) {
  const percent = (at: number) => (100 * (at - span.start)) / (span.end - span.start || 1);
  const [left, right] = [percent(Date.parse(progress.startDate)), percent(endOf(progress, span.end))];
  return (
    <i
      class={`${TONES[progress.current]} ${isPale ? "pale" : ""}`}
      style={`left: ${left}%; width: ${right - left}%`}
    />
  );
}
