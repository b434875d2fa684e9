import { address, go, parameter, queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Flow, Page } from "../api/types";
import { fieldDate, isoDate } from "../format";
import type { Parent } from "../parts/basics";
import { Choice, NamespaceChoice, setFilter, Words } from "../parts/filters";
import { isFinal, STATES } from "../states";

export const CUSTOM_RANGE = "custom";

const RANGES = [
  ["PT15M", "Last 15 minutes"],
  ["PT1H", "Last hour"],
  ["PT24H", "Last 24 hours"],
  ["PT168H", "Last 7 days"],
  ["PT720H", "Last 30 days"],
  [CUSTOM_RANGE, "Between…"],
];
const STATE_OPTIONS = [
  [STATES.filter((state) => !isFinal(state)).join(), "Not ended"],
  ...STATES.map((state) => [state]),
];

/** The address has the API's own filters, so they are passed on as they are. */
export function searchQuery() {
  const query = new URLSearchParams(address.value.query);
  query.delete("page");
  query.delete("timeRange", CUSTOM_RANGE);
  return query;
}

export function Filters({ isOfOneFlow, children }: Parent & { isOfOneFlow: boolean }) {
  return (
    <search class="row">
      <Choice name="state" label="State" any="Any state" options={STATE_OPTIONS} />
      {!isOfOneFlow && <NamespaceChoice />}
      {!isOfOneFlow && <FlowChoice />}
      <TimeChoice />
      <Words name="labels" label="Label" hint="Label, as key:value" />
      <Words name="q" label="Search" hint="Search by id or name" />
      {address.value.query.size > 0 && (
        <button type="button" class="plain" onClick={() => go(location.pathname)}>
          Clear
        </button>
      )}
      <div class="end">{children}</div>
    </search>
  );
}

export function TimeChoice() {
  const hasDates = parameter("timeRange") === CUSTOM_RANGE || parameter("startDate") || parameter("endDate");
  return (
    <>
      <Choice
        name="timeRange"
        label="Time"
        any="Any time"
        options={RANGES}
        also={{ startDate: null, endDate: null }}
      />
      {hasDates && <DateFilter name="startDate" label="From" />}
      {hasDates && <DateFilter name="endDate" label="To" />}
    </>
  );
}

export function FlowChoice() {
  const query = queryString({ namespace: parameter("namespace"), size: 1000 });
  const flows = useLive<Page<Flow>>(api(`/flows/search${query}`)).data?.results ?? [];
  const options = [...new Set(flows.map(({ id }) => id))].sort().map((id) => [id]);
  return <Choice name="flowId" label="Flow" any="Any flow" options={options} />;
}

const DateFilter = ({ name, label }: { name: string; label: string }) => (
  <input
    type="datetime-local"
    aria-label={label}
    value={fieldDate(parameter(name))}
    onChange={(event) => setFilter({ [name]: isoDate(event.currentTarget.value) })}
  />
);
