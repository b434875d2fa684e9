// The first page: what has failed, what is late, and what is about to run.

import type { ComponentChildren } from "preact";
import { executionLink, type FlowName, flowLink, link, parameter, queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Flow, Page, TriggerState, Why } from "../api/types";
import { now } from "../clock";
import { counted, durationText, numberText, uncoloured } from "../format";
import { Card, Empty, Heading, Item, Loaded, Notice, When } from "../parts/basics";
import { NamespaceChoice } from "../parts/filters";
import type { State } from "../states";
import { Welcome } from "../welcome";

interface Listed extends FlowName {
  id: string;
  state: State;
  startDate: string;
  usualSeconds?: number;
}

type Overview = Record<"failed" | "late", Page<Listed>> &
  Record<"overdue" | "failing" | "upcoming", Page<TriggerState>> & { paused: number };

export function OverviewView() {
  const namespace = parameter("namespace");
  const live = useLive<Overview>(api(`/overview${queryString({ namespace })}`), {
    every: 5000,
    pauseMax: 120_000,
  });
  const hasNoFlow = useLive<Page<Flow>>(api("/flows/search?size=1"), { every: 5000 }).data?.total === 0;
  const to = (section: string, more = {}) => link(section) + queryString({ namespace, ...more });
  return (
    <>
      <Heading title="Overview">
        <NamespaceChoice />
      </Heading>
      {hasNoFlow && (
        <section class="card">
          <Welcome />
        </section>
      )}
      <Loaded live={live}>
        {({ failed, failing, late, overdue, upcoming, paused }) => (
          <>
            {paused > 0 && (
              <Notice tone="paused">
                <a href={to("inbox")}>{counted(paused, "paused execution")} in the inbox</a>
              </Notice>
            )}
            <div class="columns">
              <List
                title="Failed"
                total={failed.total + failing.total}
                empty="Nothing has failed in the last 24 hours."
                all={to("executions", { state: "FAILED", timeRange: "PT24H" })}
              >
                {failing.results.map((state) => triggerItem(state, <p class="toned bad">{state.error}</p>))}
                {failed.results.map((each) => executionItem(each, <Cause id={each.id} />))}
              </List>
              <List title="Late" total={overdue.total + late.total} empty="Nothing is late.">
                {overdue.results.map((state) => triggerItem(state, <Overdue state={state} />))}
                {late.results.map((each) => executionItem(each, <Slow execution={each} />))}
              </List>
              <List
                title="About to run"
                total={upcoming.total}
                empty="No schedule is due."
                all={to("triggers")}
              >
                {upcoming.results.map((state) => triggerItem(state, <Soon state={state} />))}
              </List>
            </div>
          </>
        )}
      </Loaded>
    </>
  );
}

function List(props: {
  title: string;
  total: number;
  empty: string;
  all?: string;
  children: ComponentChildren;
}) {
  const { title, total, empty, all, children } = props;
  const tools = total > 0 && (
    <>
      <span class="badge quiet">{numberText(total)}</span>
      {all && (
        <a class="end" href={all}>
          See all
        </a>
      )}
    </>
  );
  return (
    <Card title={title} tools={tools}>
      {total ? children : <Empty>{empty}</Empty>}
    </Card>
  );
}

const executionItem = (execution: Listed, detail: ComponentChildren) => (
  <Item
    key={execution.id}
    flow={execution}
    to={executionLink(execution, execution.id)}
    aside={<When date={execution.startDate} />}
  >
    {detail}
  </Item>
);

const triggerItem = (state: TriggerState, detail: ComponentChildren) => (
  <Item
    key={`${state.namespace} ${state.flowId} ${state.triggerId}`}
    flow={state}
    to={flowLink(state, "triggers")}
    aside={state.nextEvaluationDate ? <When date={state.nextEvaluationDate} /> : state.triggerId}
  >
    {detail}
  </Item>
);

function Cause({ id }: { id: string }) {
  const root = useLive<Why>(api(`/executions/${id}/why`)).data?.causes?.at(-1);
  const text = [root?.taskId, root?.error && uncoloured(root.error)].filter(Boolean).join(": ");
  return <p class="toned bad brief">{text}</p>;
}

const since = (date = "") => now(true) - Date.parse(date);

const Slow = ({ execution: { state, startDate, usualSeconds } }: { execution: Listed }) => (
  <p class="toned warn">
    Still {state.toLowerCase()} after {durationText(since(startDate))}.
    {usualSeconds !== undefined &&
      ` It usually takes up to ${durationText(Math.max(1, usualSeconds) * 1000)}.`}
  </p>
);

const Overdue = ({ state }: { state: TriggerState }) => (
  <p class="toned warn">
    {state.triggerId} was due {durationText(since(state.nextEvaluationDate))} ago.{" "}
    {state.backfill?.paused === false && "A backfill is under way. "}
    {state.executionId && (
      <a href={executionLink(state, state.executionId)}>Its last execution is not over.</a>
    )}
  </p>
);

function Soon({ state }: { state: TriggerState }) {
  const left = -since(state.nextExecutionDate);
  return (
    <p class="muted">
      {state.triggerId}, {left > 0 ? `in ${durationText(left)}` : "now"}
      {state.conditional && ", if its conditions hold"}
    </p>
  );
}
