import { useLayoutEffect, useState } from "preact/hooks";
import { flowLink, go, link } from "../address";
import { api, flowApi, write } from "../api/client";
import type { Revision } from "../api/types";
import { Action } from "../parts/action";
import { Card, Heading, Notice } from "../parts/basics";
import { Editor } from "../parts/lazy";
import { useSession } from "../session";
import { type Problem, useProblems } from "./problems";

const FIRST_FLOW = `id: hello
namespace: company.team

inputs:
  - id: name
    type: STRING
    defaults: world

tasks:
  - id: greet
    type: io.kestra.plugin.core.log.Log
    message: "Hello, {{ inputs.name }}!"
`;

interface Draft {
  source: string;
  /** The one that it was made from. */
  revision?: number;
}

export const NewFlowView = () => (
  <>
    <Heading title="New flow" above={<a href={link("flows")}>Flows</a>} />
    <Editing />
  </>
);

export function Editing({ flow }: { flow?: Revision }) {
  const name = flow && { namespace: flow.namespace, flowId: flow.id };
  const [draft, setDraft] = useDraft(name ? flowApi(name) : api("/flows"));
  const saved = flow?.source ?? FIRST_FLOW;
  const source = draft?.source ?? saved;
  const problems = useProblems(source);
  const mayEdit = useSession().writes;

  useLayoutEffect(() => {
    if (draft?.source === saved) setDraft(undefined);
  });

  function edit(text: string) {
    const isAsSaved = text === saved.replace(/\r\n?/g, "\n");
    setDraft(isAsSaved ? undefined : { source: text, revision: (draft ?? flow)?.revision });
  }

  async function save() {
    const made = await write<Revision>(name ? "PUT" : "POST", name ? flowApi(name) : api("/flows"), source);
    setDraft(name && { source: made.source, revision: made.revision }); // shown until the flow is read again
    if (!name) go(flowLink({ namespace: made.namespace, flowId: made.id }, "edit"));
  }

  const tools = (
    <div class="row end">
      <span class="muted" role="status">
        {draft || !flow ? "Not saved" : `Revision ${flow.revision}`}
      </span>
      {draft && (
        <button type="button" onClick={() => setDraft(undefined)}>
          Discard
        </button>
      )}
      <Action label="Save" kind={draft || !flow ? "primary" : undefined} run={save} />
    </div>
  );
  return (
    <>
      {flow && flow.revision > (draft?.revision ?? flow.revision) && (
        <Notice tone="warn">
          Revision {flow.revision} was deployed after you began to edit. Saving replaces its changes.
        </Notice>
      )}
      <Card title="Source" tools={tools}>
        <Editor label="Source" text={source} problems={problems} onEdit={mayEdit ? edit : undefined} />
        <footer>{problems ? <Problems problems={problems} /> : <span class="muted">Checking…</span>}</footer>
      </Card>
    </>
  );
}

/** A draft outlasts a look at another view, a reload and a new login. */
function useDraft(key: string) {
  const [draft, setDraft] = useState<Draft | undefined>(
    () => JSON.parse(sessionStorage.getItem(key) ?? "null") ?? undefined,
  );
  function keep(next?: Draft) {
    setDraft(next);
    if (next) sessionStorage.setItem(key, JSON.stringify(next));
    else sessionStorage.removeItem(key);
  }
  return [draft, keep] as const;
}

const Problems = ({ problems }: { problems: Problem[] }) => (
  <ul class="problems" aria-label="Problems" aria-live="polite">
    {!problems.length && <li class="good">The flow is valid.</li>}
    {problems.map(({ severity, line, message }, place) => (
      <li key={place} class={severity === "error" ? "bad" : "warn"}>
        {line && <b>Line {line}: </b>}
        {message}
      </li>
    ))}
  </ul>
);
