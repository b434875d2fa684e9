// An execution's log. Only its length is followed: lines are fetched as they come into sight.

import { useMemo } from "preact/hooks";
import { type Changes, parameter, queryString, setQuery } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Execution, LogLine, Page } from "../api/types";
import { clockText, counted, uncoloured } from "../format";
import { Card, Empty, Loaded } from "../parts/basics";
import { Choice } from "../parts/filters";
import { LongList } from "../parts/long-list";
import { isFinal } from "../states";
import { runsOf } from "./runs";

const BLOCK_SIZE = 100;
const LINE_HEIGHT = 20; // as in styles/execution.css
export const LEVELS = [
  ["DEBUG", "DEBUG and up"],
  ["INFO", "INFO and up"],
  ["WARN", "WARN and up"],
  ["ERROR", "ERROR"],
];

export function Log({ execution }: { execution: Execution }) {
  const [minLevel, taskId, taskRunId] = ["minLevel", "taskId", "taskRunId"].map(parameter);
  const tasks = useMemo(() => [...new Set(runsOf(execution).map((run) => run.taskId))], [execution]);
  const filters = {
    "filters[executionId][EQUALS]": execution.id,
    "filters[taskId][EQUALS]": taskId,
    "filters[taskRunId][EQUALS]": taskRunId,
    minLevel,
    sort: "cursor:asc",
  };
  const tools = (
    <div class="row end">
      {taskRunId && (
        <button type="button" class="plain" onClick={() => setQuery({ taskRunId: null })}>
          Of one task run. Show all
        </button>
      )}
      <Choice
        name="taskId"
        label="Task"
        any="Any task"
        options={tasks.map((id) => [id])}
        also={{ taskRunId: null }}
      />
      <Choice name="minLevel" label="Level" any="Any level" options={LEVELS} />
      <a
        href={api(
          `/logs/${execution.id}/download${queryString({ minLevel, taskId, taskRunId, taskIds: true })}`,
        )}
        download={`${execution.id}.log`}
      >
        Download
      </a>
    </div>
  );
  return (
    <Card title="Log" tools={tools}>
      <Lines key={queryString(filters)} filters={filters} isGrowing={!isFinal(execution.state.current)} />
    </Card>
  );
}

const searchUrl = (query: Changes) => api(`/logs/search${queryString(query)}`);

function Lines({ filters, isGrowing }: { filters: Changes; isGrowing: boolean }) {
  const first = useLive<Page<LogLine>>(searchUrl({ ...filters, size: BLOCK_SIZE }), {
    every: isGrowing ? 500 : 2000,
    version: isGrowing,
  });
  const attributes = { class: "log", role: "log", "aria-label": "Lines", "aria-live": "off" } as const;
  return (
    <Loaded live={first}>
      {({ results, total }) =>
        total ? (
          <>
            <LongList
              count={total}
              blockSize={BLOCK_SIZE}
              rowHeight={LINE_HEIGHT}
              startsAtEnd={isGrowing}
              attributes={attributes}
            >
              {(from, to) => (from ? <Block filters={filters} from={from} to={to} /> : results.map(line))}
            </LongList>
            <footer class="muted">{counted(total, "line")}</footer>
          </>
        ) : (
          <Empty>No lines.</Empty>
        )
      }
    </Loaded>
  );
}

function Block({ filters, from, to }: { filters: Changes; from: number; to: number }) {
  const url = searchUrl({ ...filters, size: BLOCK_SIZE, page: from / BLOCK_SIZE + 1 });
  const { data } = useLive<Page<LogLine>>(url, { version: to, delay: 40 });
  return useMemo(() => <>{data?.results.map(line)}</>, [data]);
}

const line = ({ timestamp, level, taskId, message }: LogLine, place: number) => (
  <div key={place} class="line" data-level={level}>
    <time dateTime={timestamp} title={timestamp}>
      {clockText(timestamp)}
    </time>
    <span class="level">{level}</span>
    <span class="task" title={taskId}>
      {taskId}
    </span>
    <span class="text">{uncoloured(message)}</span>
  </div>
);
