import { useState } from "preact/hooks";
import { executionLink, type FlowName, queryString } from "../address";
import { api, write } from "../api/client";
import { useLive } from "../api/live";
import type { Flow, Input, Page, Ticks, TriggerState } from "../api/types";
import { now } from "../clock";
import { counted, dateText, isoDate, shortType } from "../format";
import { Action } from "../parts/action";
import { Card, Empty, Field, Loaded, Notice, type Parent, Table, When } from "../parts/basics";
import { givenValues, InputFields } from "../parts/inputs";
import { givenPriority, PriorityField } from "../parts/slots";
import { KAFKA_TRIGGER, Progress, SteerPositions, urlOf } from "./positions";

export type Trigger = NonNullable<Flow["triggers"]>[number];

export const TRIGGER_COLUMNS = ["Trigger", "Type", "Next date", "Status", "Actions"];

const TYPING_MS = 300;

export function Triggers({ name, flow, inputs }: { name: FlowName; flow: Flow; inputs: Input[] }) {
  const url = api(`/triggers/${name.namespace}/${name.flowId}?size=1000`);
  const live = useLive<Page<TriggerState>>(url, { every: 1000 });
  const { triggers } = flow;
  if (!triggers?.length) return <Empty>This flow has no triggers.</Empty>;
  return (
    <Card title="Triggers">
      <Loaded live={live}>
        {({ results }) => (
          <Table wraps columns={TRIGGER_COLUMNS}>
            {triggers.map((trigger) => {
              const state = results.find(({ triggerId }) => triggerId === String(trigger.id));
              return (
                state && (
                  <TriggerRow
                    key={trigger.id}
                    trigger={trigger}
                    state={state}
                    form={{ revision: flow.revision, inputs }}
                  />
                )
              );
            })}
          </Table>
        )}
      </Loaded>
    </Card>
  );
}

const idOf = ({ namespace, flowId, triggerId }: TriggerState) => ({ namespace, flowId, triggerId });

/** What a backfill's form needs to know of the flow. */
interface Form {
  revision: number;
  inputs: Input[];
}

/** Its children are cells that go before its own. Without `form`, it offers no backfill. */
export function TriggerRow(props: Parent & { trigger: Trigger; state: TriggerState; form?: Form }) {
  const { trigger, state, form, children } = props;
  const { disabled, disabledIn, nextEvaluationDate, executionId, error, backfill } = state;
  const isOff = disabled || disabledIn;
  const unlock = urlOf(state, `unlock${queryString({ ifHolder: executionId })}`);
  const next = isOff ? undefined : nextEvaluationDate;
  const isHeldUp = next && (executionId || backfill?.paused === false) && Date.parse(next) < now(true);
  return (
    <tr>
      {children}
      <td>{trigger.id}</td>
      <td>
        {shortType(trigger.type)} <span class="mono muted">{trigger.cron}</span>
        {trigger.cron && <p class="muted">{trigger.timezone ?? "UTC"}</p>}
      </td>
      <td data-label="Next">
        {next && !state.nextExecutionDate && <p class="muted">Unknown, but after</p>}
        {next && <When date={next} />}
        {next && state.conditional && <p class="muted">If its conditions hold</p>}
        {isHeldUp && <p class="muted">Held up by the {backfill?.paused === false ? "backfill" : "lock"}</p>}
      </td>
      <td class="wide">
        <span class={`badge ${isOff ? "quiet" : "good"}`}>{isOff ? "DISABLED" : "ENABLED"}</span>{" "}
        {disabledIn && <span class="muted">{disabledIn === "flow" ? "with its flow" : "in the source"}</span>}
        {backfill?.currentDate && (
          <p>
            Backfill {backfill.paused && "paused "}at <When date={backfill.currentDate} />
            {backfill.priority !== undefined && `, with priority ${backfill.priority}`}
          </p>
        )}
        {executionId && (
          <p>
            Locked by <a href={executionLink(state, executionId)}>{executionId}</a>
          </p>
        )}
        <Progress state={state} />
        {error && <p class="text toned bad">{error}</p>}
      </td>
      <td>
        <div class="row">
          {form && trigger.cron && !isOff && !backfill && <StartBackfill state={state} {...form} />}
          {backfill && <SteerBackfill state={state} />}
          {trigger.type === KAFKA_TRIGGER && <SteerPositions state={state} />}
          {executionId && (
            <Action label="Unlock" title={`Unlock ${trigger.id}?`} run={() => write("POST", unlock)}>
              <p>It may then fire before its last execution is over.</p>
            </Action>
          )}
          {!disabledIn && (
            <Action
              label={disabled ? "Enable" : "Disable"}
              run={() => write("PUT", api("/triggers"), { ...idOf(state), disabled: !disabled })}
            />
          )}
        </div>
      </td>
    </tr>
  );
}

function StartBackfill({ state, revision, inputs }: Form & { state: TriggerState }) {
  // A backfill takes no uploads, and what it leaves out may come from the trigger.
  const asked = inputs
    .filter(({ type }) => type !== "FILE")
    .map((input) => ({ ...input, required: false, defaults: null, suggested: "" }));
  function start(fields: FormData) {
    const [start, end] = ["start", "end"].map((name) => isoDate(String(fields.get(name))) || undefined);
    const backfill = {
      start,
      end,
      inputs: Object.fromEntries(givenValues(asked, fields)),
      priority: givenPriority(fields),
    };
    const seen = queryString({ ifRevision: revision, ifBackfill: String(state.backfills ?? 0) });
    return write("PUT", api(`/triggers${seen}`), { ...idOf(state), backfill });
  }
  return (
    <Action label="Backfill" title={`Backfill ${state.triggerId}`} run={start}>
      <Range state={state} />
      <InputFields inputs={asked} />
      <PriorityField />
    </Action>
  );
}

function Range({ state }: { state: TriggerState }) {
  const [start, setStart] = useState("");
  const [end, setEnd] = useState("");
  const url = urlOf(state, `ticks${queryString({ start, end })}`);
  const ownZone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  return (
    <>
      <Field label="From" hint={`Both dates are in your time zone, ${ownZone}.`}>
        <input
          name="start"
          type="datetime-local"
          max="9999-12-31T23:59"
          required
          onInput={(event) => setStart(isoDate(event.currentTarget.value))}
        />
      </Field>
      <Field label="To (optional)" hint="If left empty: now">
        <input
          name="end"
          type="datetime-local"
          max="9999-12-31T23:59"
          onInput={(event) => setEnd(isoDate(event.currentTarget.value))}
        />
      </Field>
      {start && <Preview key={url} url={url} />}
    </>
  );
}

function Preview({ url }: { url: string }) {
  const live = useLive<Ticks>(url, { delay: TYPING_MS });
  const line = (tick: string) => (
    <p key={tick}>
      {tick.slice(0, 19).replace("T", " ")} <span class="muted">(yours: {dateText(tick)})</span>
    </p>
  );
  return (
    <Loaded live={live}>
      {({ timezone, first, last, count, complete }) =>
        count || !complete ? (
          <Notice tone="quiet">
            <p>
              {complete ? "" : "More than "}
              {counted(count, "run")}, oldest first. In the schedule's time zone, {timezone}:
            </p>
            {first.map(line)}
            {(count > first.length + 1 || !complete) && <p>…</p>}
            {last && count > first.length && line(last)}
          </Notice>
        ) : (
          <Notice tone="warn">The schedule, in {timezone}, has no past date in this range.</Notice>
        )
      }
    </Loaded>
  );
}

function SteerBackfill({ state }: { state: TriggerState }) {
  const query = queryString({ ifBackfill: state.backfill?.number });
  const steer = (method: string, how: string) =>
    write(method, api(`/triggers/backfill/${how}${query}`), idOf(state));
  const isPaused = state.backfill?.paused;
  return (
    <>
      <Action
        label={isPaused ? "Resume backfill" : "Pause backfill"}
        run={() => steer("PUT", isPaused ? "unpause" : "pause")}
      />
      <Action
        label="Drop backfill"
        kind="danger"
        title="Drop this backfill?"
        run={() => steer("POST", "delete")}
      >
        <p>The dates that are left will not run.</p>
      </Action>
    </>
  );
}
