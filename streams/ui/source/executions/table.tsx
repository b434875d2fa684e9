import type { ComponentChildren } from "preact";
import { executionLink, flowLink, link, queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Execution, Page } from "../api/types";
import { now } from "../clock";
import { loopValuesOf } from "../execution/runs";
import { elapsedText } from "../format";
import { Badge, Labels, Loaded, type Parent, Table, When } from "../parts/basics";
import { Pager, paging } from "../parts/pager";
import { isFinal } from "../states";

export const labelLink = (labels: string) => link("executions") + queryString({ labels });

/** The tick of a schedule's execution, or the pass of the loop that started a child. */
export function purposeOf({ trigger }: Execution, caller?: Execution) {
  const { date, taskRunId, taskRunValue, taskRunIteration } = trigger?.variables ?? {};
  if (trigger?.type.includes("Schedule") && !Number.isNaN(Date.parse(String(date))))
    return <When date={String(date)} />;
  const values = caller ? loopValuesOf(caller, taskRunId) : [];
  return values.join(", ") || String(taskRunValue ?? taskRunIteration ?? "");
}

interface Props extends Parent {
  filters: URLSearchParams;
  empty: ComponentChildren;
  /** The parent of these executions, which has the values of the loops around each call. */
  caller?: Execution;
}

/** A page of executions. `children` are drawn above the rows. */
export function ExecutionTable({ filters, empty, caller, children }: Props) {
  const query = queryString({ ...paging(), taskRuns: false }, filters);
  const found = useLive<Page<Execution>>(api(`/executions/search${query}`), { every: 1000 });
  return (
    <section class="card" aria-label="Executions">
      <Loaded live={found}>
        {({ results, total, totalIsEstimate }) =>
          total ? (
            <>
              {children}
              <Table
                wraps
                columns={["State", "Execution", "Flow", "Namespace", "For", "Started", "Duration", "Labels"]}
              >
                {results.map((execution) => (
                  <Row key={execution.id} execution={execution} caller={caller} />
                ))}
              </Table>
              <Pager total={total} isEstimate={totalIsEstimate} noun="execution" />
            </>
          ) : (
            empty
          )
        }
      </Loaded>
    </section>
  );
}

function Row({ execution, caller }: { execution: Execution; caller?: Execution }) {
  const { id, state } = execution;
  return (
    <tr>
      <td>
        <Badge state={state.current} />
      </td>
      <td>
        <a class="mono" href={executionLink(execution, id)}>
          {id}
        </a>
      </td>
      <td class="clipped" title={execution.flowId}>
        <a class="subtle" href={flowLink(execution)}>
          {execution.flowId}
        </a>
      </td>
      <td class="muted">{execution.namespace}</td>
      <td class="clipped">{purposeOf(execution, caller)}</td>
      <td>
        <When date={state.startDate} />
      </td>
      <td>{elapsedText(state, now(!isFinal(state.current)))}</td>
      <td class="wide">
        <Labels labels={execution.labels} to={labelLink} />
      </td>
    </tr>
  );
}
