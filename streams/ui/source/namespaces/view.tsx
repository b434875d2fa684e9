import { address, link, parameter, queryString } from "../address";
import { api } from "../api/client";
import { Dependencies } from "../flows/dependencies";
import { Heading, Table, Tabs } from "../parts/basics";
import { Words } from "../parts/filters";
import { Results } from "../parts/results";
import { CurrentNamespace } from "../roles";
import { Files } from "./files";
import { KeyValues } from "./key-values";

// The keys are Kestra's, so that its links work here.
const TABS = { kv: "Values", files: "Files", dependencies: "Dependencies" };

const namespaceLink = (name: string, tab = "kv") => link("namespaces", "edit", name, tab);

export function NamespacesView() {
  const typed = parameter("q").trim();
  // A namespace with no flow is not listed, and may still have values and files.
  const empty = /^[a-z0-9][\w.-]*$/i.test(typed) ? (
    <>
      No flow is in such a namespace. <a href={namespaceLink(typed)}>Open {typed}</a>
    </>
  ) : (
    "No namespace has a flow. To open any other, search for its name."
  );
  return (
    <>
      <Heading title="Namespaces" />
      <search class="row">
        <Words name="q" label="Search" hint="Search by name" />
      </search>
      <Results<{ id: string; description?: string }>
        title="Namespaces"
        route="/namespaces/search"
        query={address.value.query}
        noun="namespace"
        empty={empty}
      >
        {(results) => (
          <Table columns={["Namespace", "Description"]}>
            {results.map(({ id, description }) => (
              <tr key={id}>
                <td>
                  <a href={namespaceLink(id)}>{id}</a>
                </td>
                <td class="wide">{description}</td>
              </tr>
            ))}
          </Table>
        )}
      </Results>
    </>
  );
}

export function NamespaceView({ namespace, tab = "" }: { namespace: string; tab?: string }) {
  const current = Object.hasOwn(TABS, tab) ? tab : "kv";
  return (
    <CurrentNamespace.Provider value={namespace}>
      <Heading title={namespace} above={<a href={link("namespaces")}>Namespaces</a>}>
        <a href={link("flows") + queryString({ namespace })}>Its flows</a>
      </Heading>
      <Tabs tabs={TABS} current={current} to={(each) => namespaceLink(namespace, each)} />
      {current === "kv" && <KeyValues namespace={namespace} />}
      {current === "files" && <Files namespace={namespace} />}
      {current === "dependencies" && <Dependencies url={api(`/namespaces/${namespace}/dependencies`)} />}
    </CurrentNamespace.Provider>
  );
}
