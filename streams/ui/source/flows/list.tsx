import { address, flowLink, link, queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { Flow, Page } from "../api/types";
import { shortType } from "../format";
import { Empty, Heading, Labels, Loaded, Notice, Table } from "../parts/basics";
import { NamespaceChoice, Words } from "../parts/filters";
import { Pager, paging } from "../parts/pager";
import { grantsOf } from "../roles";
import { useSession } from "../session";
import { Welcome } from "../welcome";
import { draftsOf } from "./drafts";

export const flowsLabelled = (labels: string) => link("flows") + queryString({ labels });

export function FlowsView() {
  const { query } = address.value;
  const found = useLive<Page<Flow>>(api(`/flows/search${queryString(paging(), query)}`), { every: 3000 });
  const empty = query.size ? <Empty>No flow matches these filters.</Empty> : <Welcome />;
  return (
    <>
      <Heading title="Flows">
        {grantsOf(useSession(), "author").length > 0 && (
          <a class="button primary" href={link("flows", "new")}>
            New flow
          </a>
        )}
      </Heading>
      <Drafts />
      <search class="row">
        <NamespaceChoice />
        <Words name="labels" label="Label" hint="Label, as key:value" />
        <Words name="q" label="Search" hint="Search by name" />
      </search>
      <section class="card" aria-label="Flows">
        <Loaded live={found}>
          {({ results, total }) =>
            total ? (
              <>
                <Table columns={["Flow", "Namespace", "Revision", "Triggers", "Description"]}>
                  {results.map((flow) => (
                    <Row key={`${flow.namespace} ${flow.id}`} flow={flow} />
                  ))}
                </Table>
                <Pager total={total} noun="flow" />
              </>
            ) : (
              empty
            )
          }
        </Loaded>
      </section>
    </>
  );
}

function Drafts() {
  const drafts = draftsOf(useSession()).filter(({ tenant }) => tenant === address.value.tenant);
  if (!drafts.length) return null;
  return (
    <Notice tone="quiet">
      <div class="row">
        Not saved:
        {drafts.map(({ name }) => {
          const to = name ? flowLink(name, "edit") : link("flows", "new");
          return (
            <a key={to} href={to}>
              {name ? `${name.namespace}.${name.flowId}` : "a new flow"}
            </a>
          );
        })}
      </div>
    </Notice>
  );
}

const Row = ({ flow }: { flow: Flow }) => (
  <tr>
    <td>
      <a href={flowLink({ namespace: flow.namespace, flowId: flow.id })}>{flow.id}</a>{" "}
      {flow.disabled && <span class="badge quiet">DISABLED</span>}
    </td>
    <td class="muted">{flow.namespace}</td>
    <td>{flow.revision}</td>
    <td>{[...new Set(flow.triggers?.map(({ type }) => shortType(type)))].join(", ")}</td>
    <td class="wide">
      {String(flow.description ?? "").split("\n", 1)} <Labels labels={flow.labels} to={flowsLabelled} />
    </td>
  </tr>
);
