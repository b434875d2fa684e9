import { executionLink, type FlowName, flowLink, go, link, queryString } from "../address";
import { api, flowApi, write } from "../api/client";
import { useLive } from "../api/live";
import type { Execution, Input, Outline, Revision } from "../api/types";
import { Expired } from "../events/expired";
import { Executions } from "../executions/view";
import { Action } from "../parts/action";
import { Card, Field, Heading, Labels, Loaded, Notice, Tabs } from "../parts/basics";
import { InputFields, multipart } from "../parts/inputs";
import { Graph } from "../parts/lazy";
import { givenPriority, PriorityField } from "../parts/slots";
import { useSession } from "../session";
import { Dependencies } from "./dependencies";
import { draftPlace } from "./drafts";
import { Editing } from "./editing";
import { flowsLabelled } from "./list";
import { Revisions } from "./revisions";
import { SlotsTab } from "./slots";
import { Triggers } from "./triggers";

// The keys are Kestra's, so that its links work here.
const TABS = {
  executions: "Executions",
  topology: "Graph",
  edit: "Source",
  revisions: "Revisions",
  triggers: "Triggers",
  dependencies: "Dependencies",
  concurrency: "Concurrency",
  events: "Expired events",
};

export function FlowView({ name, tab }: { name: FlowName; tab?: string }) {
  const live = useLive<Revision>(flowApi(name, "?source=true"), { every: 3000 });
  const draft = draftPlace(useSession(), name).read();
  if (draft && live.error?.status === 404) {
    return (
      <>
        <Heading title={name.flowId} above={<a href={link("flows")}>Flows</a>} />
        <Notice tone="warn">
          This flow has been deleted. Your draft is here, and saving it makes the flow again.
        </Notice>
        <Editing name={name} />
      </>
    );
  }
  return <Loaded live={live}>{(flow) => <Shown name={name} flow={flow} tab={tab} />}</Loaded>;
}

function Shown({ name, flow, tab = "" }: { name: FlowName; flow: Revision; tab?: string }) {
  const current = Object.hasOwn(TABS, tab) ? tab : "executions";
  const outline = useLive<Outline>(flowApi(name, `/outline?revision=${flow.revision}`));
  const inputs = outline.data?.inputs;
  const revision = outline.data?.revision ?? flow.revision; // The outline may be a moment behind.
  const { namespace, flowId } = name;
  return (
    <>
      <Heading title={flowId} above={<a href={link("flows") + queryString({ namespace })}>{namespace}</a>}>
        <span class="muted" title="The version of Kestra's language in which this revision is read">
          Dialect {flow.dialect}
        </span>
        <Labels labels={flow.labels} to={flowsLabelled} />
        {inputs && !flow.disabled && <Start name={name} revision={revision} inputs={inputs} />}
      </Heading>
      {flow.disabled && <Notice tone="quiet">This flow is disabled, so nothing can start it.</Notice>}
      {flow.description && <p class="description">{flow.description}</p>}
      <Tabs tabs={TABS} current={current} to={(each) => flowLink(name, each)} />
      {current === "executions" && <Executions scope={{ "filters[namespace][EQUALS]": namespace, flowId }} />}
      {current === "topology" && (
        <Card title="Graph">
          <Loaded live={outline}>{(data) => <Graph outline={data} />}</Loaded>
        </Card>
      )}
      {current === "edit" && <Editing name={name} flow={flow} />}
      {current === "revisions" && <Revisions name={name} latest={flow.revision} />}
      {current === "triggers" && <Triggers name={name} flow={flow} inputs={inputs ?? []} />}
      {current === "dependencies" && (
        <Dependencies url={flowApi(name, "/dependencies?expandAll=true")} own={name} />
      )}
      {current === "events" && <Expired namespace={namespace} />}
      {current === "concurrency" && <SlotsTab name={name} flow={flow} />}
    </>
  );
}

function Start({ name, revision, inputs }: { name: FlowName; revision: number; inputs: Input[] }) {
  const draft = draftPlace(useSession(), name).read();
  async function start(fields: FormData, requestKey: Record<string, string>) {
    const given = String(fields.get("labels")).split(",");
    const labels = ["system.from:ui", ...given.filter((each) => each.trim())];
    const query = new URLSearchParams(labels.map((each) => ["labels", each]));
    const more = { revision, priority: givenPriority(fields) };
    const url = api(`/executions/${name.namespace}/${name.flowId}${queryString(more, query)}`);
    const started = await write<Execution>("POST", url, multipart(inputs, fields), requestKey);
    go(executionLink(name, started.id));
  }
  return (
    <Action label="Start" kind="primary" title={`Start ${name.flowId}`} run={start}>
      {draft && (
        <Notice tone="warn">Your draft is not saved, so this starts revision {revision} without it.</Notice>
      )}
      <Outdated name={name} revision={revision} />
      <InputFields inputs={inputs} />
      <Field label="Labels (optional)">
        <input name="labels" placeholder="key:value, key:value" />
      </Field>
      <PriorityField />
    </Action>
  );
}

function Outdated({ name, revision }: { name: FlowName; revision: number }) {
  const latest = useLive<Revision>(flowApi(name), { every: 3000 }).data?.revision;
  if (!latest || latest === revision) return null;
  return (
    <Notice tone="warn">
      Revision {latest} has been deployed. This form starts revision {revision}: open it again for the latest.
    </Notice>
  );
}
