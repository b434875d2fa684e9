// Who did what, newest first.

import { executionLink, parameter, queryString, setQuery } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import { Card, Empty, Heading, Loaded, Table, When } from "../parts/basics";
import { Choice, Words } from "../parts/filters";

interface Entry {
  date: string;
  actor: string | null;
  action: string;
  outcome: string;
  namespace: string | null;
  flowId: string | null;
  executionId: string | null;
  details: Record<string, string>;
}

const PARAMETERS = ["actor", "action", "outcome", "namespace", "before"];
const OUTCOMES = [["DONE"], ["ACCEPTED"], ["REFUSED"]];
const NEWEST = { before: null };

export function AuditView() {
  const query = Object.fromEntries(PARAMETERS.map((name) => [name, parameter(name) || null]));
  const live = useLive<{ results: Entry[]; next: number | null }>(api(`/audit${queryString(query)}`));
  return (
    <>
      <Heading title="Audit trail" />
      <search class="row">
        <Words name="actor" label="Actor" hint="A user or a token" also={NEWEST} />
        <Words name="action" label="Action" hint="An action, such as kill" also={NEWEST} />
        <Words name="namespace" label="Namespace" hint="A namespace" also={NEWEST} />
        <Choice name="outcome" label="Outcome" any="Any outcome" options={OUTCOMES} also={NEWEST} />
      </search>
      <Card title="Entries">
        <Loaded live={live}>
          {({ results, next }) => (
            <>
              {results.length ? (
                <Table columns={["Date", "Actor", "Action", "Outcome", "Subject", "Details"]}>
                  {results.map(row)}
                </Table>
              ) : (
                <Empty>{next === null ? "No entry matches." : "No recent entry matches."}</Empty>
              )}
              {next !== null && (
                <button type="button" onClick={() => setQuery({ before: String(next) })}>
                  Older entries
                </button>
              )}
            </>
          )}
        </Loaded>
      </Card>
    </>
  );
}

function row(
  { date, actor, action, outcome, namespace, flowId, executionId, details }: Entry,
  place: number,
) {
  const subject = [[namespace, flowId].filter(Boolean).join("."), executionId].filter(Boolean).join(" ");
  return (
    <tr key={place}>
      <td>
        <When date={date} />
      </td>
      <td>{actor}</td>
      <td>{action}</td>
      <td>{outcome}</td>
      <td>
        {namespace && flowId && executionId ? (
          <a href={executionLink({ namespace, flowId }, executionId)}>{subject}</a>
        ) : (
          subject
        )}
      </td>
      <td class="wide muted">
        {Object.entries(details)
          .map(([name, value]) => `${name}: ${value}`)
          .join(", ")}
      </td>
    </tr>
  );
}
