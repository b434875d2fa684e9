import { executionLink, type FlowName } from "../address";
import { api, write } from "../api/client";
import { useLive } from "../api/live";
import type { Flow, Input, Page, TriggerState } from "../api/types";
import { isoDate, shortType } from "../format";
import { Action } from "../parts/action";
import { Card, Empty, Field, Loaded, Table, When } from "../parts/basics";
import { givenValues, InputFields } from "../parts/inputs";

type Trigger = NonNullable<Flow["triggers"]>[number];

const STATELESS_TYPES = /^io\.kestra\..*\.(Flow|Webhook)$/;

export function Triggers({ name, flow, inputs }: { name: FlowName; flow: Flow; inputs: Input[] }) {
  const url = api(`/triggers/${name.namespace}/${name.flowId}?size=1000`);
  const live = useLive<Page<TriggerState>>(url, { every: 1000 });
  const { triggers } = flow;
  if (!triggers?.length) return <Empty>This flow has no triggers.</Empty>;
  return (
    <Card title="Triggers">
      <Loaded live={live}>
        {({ results }) => (
          <Table columns={["Trigger", "Type", "Next date", "Status", "Actions"]}>
            {triggers.map((trigger) => {
              const state = results.find(({ triggerId }) => triggerId === String(trigger.id));
              return state && <Row key={trigger.id} trigger={trigger} state={state} inputs={inputs} />;
            })}
          </Table>
        )}
      </Loaded>
    </Card>
  );
}

const idOf = ({ namespace, flowId, triggerId }: TriggerState) => ({ namespace, flowId, triggerId });

function Row({ trigger, state, inputs }: { trigger: Trigger; state: TriggerState; inputs: Input[] }) {
  const { disabled, nextExecutionDate, executionId, error, backfill } = state;
  const isOff = disabled || trigger.disabled;
  const unlock = api(`/triggers/${state.namespace}/${state.flowId}/${state.triggerId}/unlock`);
  return (
    <tr>
      <td>{trigger.id}</td>
      <td>
        {shortType(trigger.type)} <span class="mono muted">{trigger.cron}</span>
      </td>
      <td>{nextExecutionDate && !isOff && <When date={nextExecutionDate} />}</td>
      <td class="wide">
        <span class={`badge ${isOff ? "quiet" : "good"}`}>{isOff ? "DISABLED" : "ENABLED"}</span>
        {backfill?.currentDate && (
          <p>
            Backfill {backfill.paused && "paused "}at <When date={backfill.currentDate} />
          </p>
        )}
        {executionId && (
          <p>
            Locked by <a href={executionLink(state, executionId)}>{executionId}</a>
          </p>
        )}
        {error && <p class="text toned bad">{error}</p>}
      </td>
      <td>
        <div class="row">
          {trigger.cron && !isOff && !backfill && <StartBackfill state={state} inputs={inputs} />}
          {backfill && <SteerBackfill state={state} />}
          {executionId && (
            <Action label="Unlock" title={`Unlock ${trigger.id}?`} run={() => write("POST", unlock)}>
              <p>It may then fire before its last execution is over.</p>
            </Action>
          )}
          {!trigger.disabled && !STATELESS_TYPES.test(trigger.type) && (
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

function StartBackfill({ state, inputs }: { state: TriggerState; inputs: Input[] }) {
  // A backfill takes no uploads, and what it leaves out may come from the trigger.
  const asked = inputs
    .filter(({ type }) => type !== "FILE")
    .map((input) => ({ ...input, required: false, defaults: null, prefill: null }));
  function start(fields: FormData) {
    const [start, end] = ["start", "end"].map((name) => isoDate(String(fields.get(name))) || undefined);
    const backfill = { start, end, inputs: Object.fromEntries(givenValues(asked, fields)) };
    return write("PUT", api("/triggers"), { ...idOf(state), backfill });
  }
  return (
    <Action label="Backfill" title={`Backfill ${state.triggerId}`} run={start}>
      <Field label="From" hint="The flow runs once for each date of the schedule, oldest first.">
        <input name="start" type="datetime-local" required />
      </Field>
      <Field label="To (optional)" hint="If left empty: now">
        <input name="end" type="datetime-local" />
      </Field>
      <InputFields inputs={asked} />
    </Action>
  );
}

function SteerBackfill({ state }: { state: TriggerState }) {
  const steer = (method: string, how: string) => write(method, api(`/triggers/backfill/${how}`), idOf(state));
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
