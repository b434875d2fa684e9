// One action on all the executions that a search finds.

import { useState } from "preact/hooks";
import { queryString } from "../address";
import { api, Refusal, write } from "../api/client";
import { useLive } from "../api/live";
import type { Execution, Page, Role } from "../api/types";
import { IMPORTED } from "../execution/runs";
import { counted, numberText } from "../format";
import { Button } from "../parts/action";
import { Field, Loaded, Notice } from "../parts/basics";
import { grantsOf } from "../roles";
import { useSession } from "../session";
import { isFinal, STATES, type State } from "../states";

interface Bulk {
  name: string;
  route: string;
  states: State[];
  method?: string;
  needs?: Role;
  takesRevision?: boolean;
}

export interface Outcome {
  name: string;
  count: number;
  skipped?: { invalidValue: string; message: string }[];
}

const ENDED = STATES.filter(isFinal);
const ACTIONS: Bulk[] = [
  { name: "Restart", route: "/restart", states: ["FAILED"], takesRevision: true },
  { name: "Replay", route: "/replay", states: ENDED, takesRevision: true },
  { name: "Pause", route: "/pause", states: ["RUNNING"] },
  { name: "Resume", route: "/resume", states: ["PAUSED"], needs: "approver" },
  { name: "Unqueue", route: "/unqueue", states: ["QUEUED"] },
  { name: "Label", route: "/labels", states: ENDED },
  { name: "Kill", route: "/kill", states: STATES.filter((state) => !isFinal(state)), method: "DELETE" },
  { name: "Delete", route: "", states: ENDED, method: "DELETE", needs: "author" },
];
const NEWEST = "filters[startDate][LESS_THAN_OR_EQUAL_TO]";

const narrowed = (filters: URLSearchParams, { name, states }: Bulk, more = {}) =>
  queryString(
    {
      "filters[state][NOT_IN]": STATES.filter((each) => !states.includes(each)).join(),
      [`filters[labels][NOT_IN][${IMPORTED}]`]: name === "Delete" ? null : "kestra",
      ...more,
    },
    filters,
  );

export function ActOnAll({
  filters,
  onDone,
}: {
  filters: URLSearchParams;
  onDone: (outcome: Outcome) => void;
}) {
  const session = useSession();
  const allowed = ACTIONS.filter(({ needs = "operator" }) => grantsOf(session, needs).length);

  async function run(fields: FormData, requestKey: Record<string, string>) {
    const bulk = allowed.find(({ name }) => name === fields.get("verb"));
    if (!bulk || !fields.has("newest")) throw new Refusal("No execution has been found to act on.", 422);
    // An execution that has started since the count is left alone.
    const query = narrowed(filters, bulk, {
      [NEWEST]: fields.get("newest"),
      latestRevision: fields.get("latest"),
    });
    const labels = fields.has("key") ? [{ key: fields.get("key"), value: fields.get("value") }] : undefined;
    const url = api(`/executions${bulk.route}/by-query${query}`);
    onDone({ ...(await write<Outcome>(bulk.method ?? "POST", url, labels, requestKey)), name: bulk.name });
  }

  return allowed.length ? (
    <Button label="Act on all" title="Act on all that match these filters" run={run}>
      <Choices filters={filters} allowed={allowed} />
    </Button>
  ) : null;
}

function Choices({ filters, allowed }: { filters: URLSearchParams; allowed: Bulk[] }) {
  const [chosen, setChosen] = useState<Bulk>();
  return (
    <>
      <Field label="Action">
        <select
          name="verb"
          required
          onChange={(event) => setChosen(allowed[event.currentTarget.selectedIndex - 1])}
        >
          <option value="">Choose…</option>
          {allowed.map(({ name }) => (
            <option key={name}>{name}</option>
          ))}
        </select>
      </Field>
      {chosen?.takesRevision && (
        <label class="row">
          <input name="latest" type="checkbox" value="true" />
          With each flow's latest revision
        </label>
      )}
      {chosen?.name === "Label" &&
        ["Key", "Value"].map((label) => (
          <Field key={label} label={label}>
            <input name={label.toLowerCase()} required />
          </Field>
        ))}
      {chosen && <Count key={chosen.name} filters={filters} bulk={chosen} />}
    </>
  );
}

function Count({ filters, bulk }: { filters: URLSearchParams; bulk: Bulk }) {
  const url = api(`/executions/search${narrowed(filters, bulk, { size: 1, taskRuns: false })}`);
  return (
    <Loaded live={useLive<Page<Execution>>(url)}>
      {({ results: [newest], total, totalIsEstimate }) => (
        <Notice tone={newest ? "warn" : "quiet"}>
          {bulk.name} applies to {totalIsEstimate && "about "}
          {counted(total, "execution")}.
          {newest && <input type="hidden" name="newest" value={newest.state.startDate} />}
        </Notice>
      )}
    </Loaded>
  );
}

export const Done = ({ outcome: { name, count, skipped = [] } }: { outcome: Outcome }) => (
  <Notice tone={skipped.length ? "warn" : "good"}>
    {name}: {numberText(count)} done, {numberText(skipped.length)} skipped.
    {skipped.map(({ invalidValue, message }) => `\n${invalidValue}: ${message}`)}
  </Notice>
);
