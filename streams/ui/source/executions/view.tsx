import { useState } from "preact/hooks";
import { type Changes, link, queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Flow, Page, Period } from "../api/types";
import { Empty, Heading } from "../parts/basics";
import { setFilter } from "../parts/filters";
import { Chart } from "../parts/lazy";
import { Welcome } from "../welcome";
import { ActOnAll, Done, type Outcome } from "./bulk";
import { CUSTOM_RANGE, Filters, searchQuery } from "./filters";
import { ExecutionTable } from "./table";

export const ExecutionsView = () => (
  <>
    <Heading title="Executions" />
    <Executions />
  </>
);

/** `scope` adds to the filters of the address. */
export function Executions({ scope }: { scope?: Changes }) {
  const query = searchQuery();
  const [outcome, setOutcome] = useState<Outcome>();
  const isFiltered = query.size > 0;
  const filters = new URLSearchParams(queryString(scope ?? {}, query));
  const periods = useLive<Period[]>(api(`/executions/histogram?${filters}`), { every: 3000 }).data;
  const zoom = (from: Date, to: Date) =>
    setFilter({ timeRange: CUSTOM_RANGE, startDate: from.toISOString(), endDate: to.toISOString() });

  let empty = <Empty>No execution matches these filters.</Empty>;
  if (!isFiltered) empty = scope ? <Empty>This flow has not run yet.</Empty> : <NothingYet />;
  return (
    <>
      <Filters isOfOneFlow={Boolean(scope)}>
        {filters.size > 0 && <ActOnAll filters={filters} onDone={setOutcome} />}
      </Filters>
      {outcome && <Done outcome={outcome} />}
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
