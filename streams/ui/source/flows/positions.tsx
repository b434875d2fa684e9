// A Kafka trigger's lag, seek and reprocess. A GET of either's address shows what its POST would do.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { queryString } from "../address";
import { api, write } from "../api/client";
import { useLive } from "../api/live";
import type { PartitionRange, TriggerState } from "../api/types";
import { counted, numberText } from "../format";
import { Action } from "../parts/action";
import { Field, Loaded, Notice, Table, When } from "../parts/basics";

export const KAFKA_TRIGGER = "io.kestra.plugin.kafka.RealtimeTrigger";

const TYPING_MS = 500;
const POINT = "earliest, latest, an offset, or a time such as 2030-01-31T09:00:00Z";

interface Preview {
  partitions: PartitionRange[];
  count?: number;
  repeated?: number;
  skipped?: number;
}

export const urlOf = ({ namespace, flowId, triggerId }: TriggerState, rest: string) =>
  api(`/triggers/${namespace}/${flowId}/${triggerId}/${rest}`);

const given = (fields: FormData) =>
  Object.fromEntries([...fields].map(([name, value]) => [name, String(value).trim()]));

export function Progress({ state: { lag, reprocess } }: { state: TriggerState }) {
  return (
    <>
      {lag !== undefined && <p>{lag ? `${counted(lag, "record")} behind` : "Up to date"}</p>}
      {reprocess && (
        <p>
          Reprocess of <When date={reprocess.startDate} /> {reprocess.state.toLowerCase()}:{" "}
          {numberText(reprocess.total - reprocess.left)} of {numberText(reprocess.total)} read,{" "}
          {numberText(reprocess.started)} started
          {reprocess.lost > 0 && `, ${numberText(reprocess.lost)} no longer in the topic`}
        </p>
      )}
    </>
  );
}

export function SteerPositions({ state }: { state: TriggerState }) {
  const steer = (action: string) => (fields: FormData) =>
    write(
      "POST",
      urlOf(state, action + queryString({ ...given(fields), ifSteerings: `${state.steerings ?? 0}` })),
    );
  return (
    <>
      <Action label="Seek" kind="danger" title={`Seek ${state.triggerId}`} run={steer("seek")}>
        <Previewed url={urlOf(state, "seek")} needs={["to"]}>
          <Field label="Read on from" hint={POINT}>
            <input name="to" required />
          </Field>
        </Previewed>
      </Action>
      {state.reprocess?.state === "RUNNING" ? (
        <Action
          label="Stop reprocess"
          kind="danger"
          title="Stop this reprocess?"
          run={steer("reprocess/cancel")}
        >
          <p>The records that are left will not run again. The executions that it has started go on.</p>
        </Action>
      ) : (
        <Action label="Reprocess" title={`Reprocess ${state.triggerId}`} run={steer("reprocess")}>
          <Previewed url={urlOf(state, "reprocess")} needs={["start", "failed"]}>
            <p>No deduplication key stops these records from running again.</p>
            <Field label="Only the records whose latest run failed">
              <input name="failed" type="checkbox" value="true" />
            </Field>
            <Field label="From" hint={POINT}>
              <input name="start" />
            </Field>
            <Field
              label="Until (optional)"
              hint="It stops before this record. If left empty: the trigger's position"
            >
              <input name="end" />
            </Field>
          </Previewed>
        </Action>
      )}
    </>
  );
}

/** Shows what the form would do, once it has any field of `needs`. */
function Previewed({ url, needs, children }: { url: string; needs: string[]; children: ComponentChildren }) {
  const [fields, setFields] = useState<Record<string, string>>({});
  const asked = url + queryString(fields);
  function update({ target }: Event) {
    const { form } = target as HTMLInputElement;
    if (form) setFields(given(new FormData(form)));
  }
  return (
    <div class="stack" onInput={update}>
      {children}
      <Field label="Topic (optional)">
        <input name="topic" />
      </Field>
      <Field label="Partition (optional)">
        <input name="partition" type="number" min="0" />
      </Field>
      {needs.some((name) => fields[name]) && (
        <Effect key={asked} url={asked} isExact={Boolean(fields.failed)} />
      )}
    </div>
  );
}

function Effect({ url, isExact }: { url: string; isExact: boolean }) {
  const live = useLive<Preview>(url, { delay: TYPING_MS });
  return (
    <Loaded live={live}>
      {({ partitions, count = 0, repeated = count, skipped }) => (
        <>
          <Notice tone={skipped ? "warn" : "quiet"}>
            {!isExact && repeated > 0 && "Up to "}
            {counted(repeated, "record")} will run again.
            {Boolean(skipped) && ` Up to ${counted(skipped ?? 0, "record")} will never run.`}
          </Notice>
          {partitions.length > 0 && (
            <Table columns={["Topic", "Partition", "From", "To"]}>
              {partitions.map(({ topic, partition, start, end }) => (
                <tr key={`${topic}/${partition}`}>
                  <td>{topic}</td>
                  <td>{partition}</td>
                  <td>{start}</td>
                  <td>{end}</td>
                </tr>
              ))}
            </Table>
          )}
        </>
      )}
    </Loaded>
  );
}
