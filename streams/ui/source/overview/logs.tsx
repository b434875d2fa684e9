// A search of the logs of all executions, newest first.

import { executionLink, type FlowName, queryString } from "../address";
import type { LogLine } from "../api/types";
import { LEVELS } from "../execution/log";
import { FlowChoice, searchQuery, TimeChoice } from "../executions/filters";
import { uncoloured } from "../format";
import { Heading, When } from "../parts/basics";
import { Choice, NamespaceChoice, Words } from "../parts/filters";
import { Results } from "../parts/results";

type Line = LogLine & FlowName & { executionId: string; taskRunId?: string };

export const LogsView = () => (
  <>
    <Heading title="Logs" />
    <search class="row">
      <Words name="q" label="Search" hint="Search by words" />
      <Choice name="minLevel" label="Level" any="Any level" options={LEVELS} />
      <NamespaceChoice />
      <FlowChoice />
      <TimeChoice />
    </search>
    <Results<Line>
      title="Lines"
      route="/logs/search"
      query={searchQuery()}
      noun="line"
      empty="No line matches."
      every={5000}
    >
      {(lines) => <div class="log of-all">{lines.map(row)}</div>}
    </Results>
  </>
);

function row(line: Line, place: number) {
  const { namespace, flowId, taskId, taskRunId } = line;
  return (
    <div key={place} class="line" data-level={line.level}>
      <When date={line.timestamp} />
      <span class="level">{line.level}</span>
      <a
        class="source"
        href={executionLink(line, line.executionId) + queryString({ taskRunId })}
        title={`${namespace}.${flowId} ${taskId ?? ""}`}
      >
        {taskId ? `${flowId} › ${taskId}` : flowId}
      </a>
      <span class="text">{uncoloured(line.message)}</span>
    </div>
  );
}
