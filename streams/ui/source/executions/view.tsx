import { address, type Changes, link, queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Flow, Page, Period } from "../api/types";
import { Empty, Heading } from "../parts/basics";
import { setFilter } from "../parts/filters";
import { Chart } from "../parts/lazy";
import { Welcome } from "../welcome";
import { CUSTOM_RANGE, Filters } from "./filters";
import { ExecutionTable } from "./table";

export const ExecutionsView = () => (
  <>
    <Heading title="Executions" />
    <Executions />
  </>
);

/** The address has the API's own filters, so they are passed on as they are. `scope` adds to them. */
export function Executions({ scope }: { scope?: Changes }) {
  const query = new URLSearchParams(address.value.query);
  query.delete("page");
  query.delete("timeRange", CUSTOM_RANGE);
  const isFiltered = query.size > 0;
  const filters = new URLSearchParams(queryString(scope ?? {}, query));
  const periods = useLive<Period[]>(api(`/executions/histogram?${filters}`), { every: 3000 }).data;
  const zoom = (from: Date, to: Date) =>
    setFilter({ timeRange: CUSTOM_RANGE, startDate: from.toISOString(), endDate: to.toISOString() });

  let empty = <Empty>No execution matches these filters.</Empty>;
  if (!isFiltered) empty = scope ? <Empty>This flow has not run yet.</Empty> : <NothingYet />;
  return (
    <>
      <Filters isOfOneFlow={Boolean(scope)} />
      <ExecutionTable filters={filters} empty={empty}>
        <div class="chart-space">{periods?.length ? <Chart periods={periods} onSelect={zoom} /> : null}</div>
      </ExecutionTable>
    </>
  );
}

function NothingYet() {
  const flows = useLive<Page<Flow>>(api("/flows/search?size=1"), { every: 2000 }).data;
  if (!flows) return null;
  if (!flows.total) return <Welcome />;
  return (
    <Empty>
      Nothing has run yet. Choose one of <a href={link("flows")}>the flows</a>, and start it.
    </Empty>
  );
}
