import { address, executionLink, flowLink, parameter, queryString } from "../address";
import { api, flowApi } from "../api/client";
import { type Live, useLive } from "../api/live";
import type { Execution, Outline, Page, Why } from "../api/types";
import { ExecutionTable } from "../executions/table";
import { numberText } from "../format";
import { Card, Empty, Heading, Loaded, Tabs } from "../parts/basics";
import { Graph } from "../parts/lazy";
import { CurrentNamespace } from "../roles";
import { isFinal } from "../states";
import { Actions } from "./actions";
import { Data } from "./data";
import { Facts } from "./facts";
import { Log } from "./log";
import { isAtRest, summariesOf } from "./runs";
import { Status } from "./status";
import { TaskRunDetails } from "./task-run";
import { Timeline } from "./timeline";

export function ExecutionView({ id, tab }: { id: string; tab?: string }) {
  const live = useLive<Execution>(api(`/executions/${id}`), {
    every: (it) => (isAtRest(it) && !it.truncated ? 10_000 : 500),
  });
  return (
    <Loaded live={live}>
      {(execution) => (
        <CurrentNamespace.Provider value={execution.namespace}>
          <Shown execution={execution} tab={tab} />
        </CurrentNamespace.Provider>
      )}
    </Loaded>
  );
}

function Shown({ execution, tab = "" }: { execution: Execution; tab?: string }) {
  const { id, flowRevision } = execution;
  const outline = useLive<Outline>(flowApi(execution, `/outline?revision=${flowRevision}`));
  const state = execution.state.current;
  const why = useLive<Why>(state === "SUCCESS" ? undefined : api(`/executions/${id}/why`), {
    every: isFinal(state) ? 10_000 : 1000,
    version: execution.state.histories.length,
  }).data;
  const childFilters = new URLSearchParams({ triggerExecutionId: id });
  const children = useLive<Page<Execution>>(api(`/executions/search?${childFilters}&size=1&taskRuns=false`), {
    every: 2000,
  }).data?.total;
  // The keys are Kestra's, so that its links work here.
  const tabs = {
    gantt: "Timeline",
    topology: "Graph",
    logs: "Log",
    outputs: "Inputs and outputs",
    children: children ? `Children (${numberText(children)})` : "Children",
  };
  const current = Object.hasOwn(tabs, tab) ? tab : "gantt";
  const selected = execution.taskRunList?.find((run) => run.id === parameter("taskRunId"));

  return (
    <>
      <Heading
        title={id}
        state={state}
        above={
          <a href={flowLink(execution)}>
            {execution.namespace}.{execution.flowId}
          </a>
        }
      >
        <Actions why={why} execution={execution} outline={outline.data} />
      </Heading>
      <Status why={why} execution={execution} outline={outline.data} />
      <Facts execution={execution} />
      <Tabs tabs={tabs} current={current} to={(name) => `${executionLink(execution, id)}/${name}`} />
      {current === "gantt" && <Timeline execution={execution} />}
      {current === "gantt" && selected && <TaskRunDetails execution={execution} run={selected} />}
      {current === "topology" && <ColouredGraph execution={execution} outline={outline} />}
      {["gantt", "topology", "logs"].includes(current) && <Log key={current} execution={execution} />}
      {current === "outputs" && <Data execution={execution} />}
      {current === "children" && (
        <ExecutionTable
          filters={childFilters}
          caller={execution}
          empty={<Empty>It has started no other execution.</Empty>}
        />
      )}
    </>
  );
}

function ColouredGraph({ execution, outline }: { execution: Execution; outline: Live<Outline> }) {
  const runs = summariesOf(execution);
  const to = (taskId: string) => location.pathname + queryString({ taskId }, address.value.query);
  return (
    <Card title="Graph">
      <Loaded live={outline}>
        {(data) => <Graph outline={data} runs={runs} selected={parameter("taskId")} to={to} />}
      </Loaded>
    </Card>
  );
}
