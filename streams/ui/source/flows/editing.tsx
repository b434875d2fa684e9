import { useLayoutEffect, useRef } from "preact/hooks";
import { type FlowName, flowLink, go, link } from "../address";
import { api, flowApi, Refusal, send, write } from "../api/client";
import type { Revision } from "../api/types";
import { Button } from "../parts/action";
import { Card, Heading, Notice } from "../parts/basics";
import { ask, dismiss } from "../parts/dialog";
import { Editor } from "../parts/lazy";
import { grantsOf, may } from "../roles";
import { useSession } from "../session";
import { draftPlace } from "./drafts";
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

/** The server answers 412 unless `revision` is the latest. */
export const replaceFlow = (name: FlowName, revision: number, source: string) =>
  write<Revision>("PUT", flowApi(name), source, { "If-Match": `"${revision}"` });

export const NewFlowView = () => (
  <>
    <Heading title="New flow" above={<a href={link("flows")}>Flows</a>} />
    <Editing />
  </>
);

/** With a name and no flow, this edits the draft of a flow that has been deleted. */
export function Editing({ name, flow }: { name?: FlowName; flow?: Revision }) {
  const session = useSession();
  const mayEdit = name ? may(session, "author", name.namespace) : grantsOf(session, "author").length > 0;
  const place = draftPlace(session, name);
  const draft = place.read();
  const saved = flow?.source ?? FIRST_FLOW;
  const source = draft?.source ?? saved;
  const base = draft?.revision ?? flow?.revision;
  const problems = useProblems(source);
  const current = useRef({ source, base });
  current.current = { source, base };

  useLayoutEffect(() => {
    if (flow && draft?.source === saved && flow.revision >= (draft.revision ?? 0)) place.drop();
  });

  function edit(text: string) {
    const isAsSaved = text === saved.replace(/\r\n?/g, "\n") && base === flow?.revision;
    if (isAsSaved) place.drop();
    else place.keep(text, base);
  }

  async function save(replaced = current.current.base) {
    const sent = current.current.source;
    let made: Revision;
    try {
      made = await (name && flow && replaced
        ? replaceFlow(name, replaced, sent)
        : write<Revision>("POST", api("/flows"), sent));
    } catch (error) {
      if (!(name && error instanceof Refusal && error.status === 412)) throw error;
      return askWhichStays(await send<Revision>("GET", flowApi(name, "?source=true")));
    }
    // The draft is shown until the flow is read again, and stays if more was typed meanwhile.
    const typed = current.current.source;
    const madeName = { namespace: made.namespace, flowId: made.id };
    place.drop();
    draftPlace(session, madeName).keep(typed === sent ? made.source : typed, made.revision);
    if (!flow) go(flowLink(madeName, "edit"));
  }

  function askWhichStays(theirs: Revision) {
    function takeTheirs() {
      dismiss();
      place.drop();
    }
    ask({
      label: `Replace revision ${theirs.revision}`,
      title: `Revision ${theirs.revision} was deployed after you began to edit`,
      kind: "danger",
      run: () => save(theirs.revision),
      children: (
        <>
          {/* This paragraph takes the focus, so that somebody who is still typing presses no button. */}
          <p tabIndex={-1} autofocus>
            Nothing is saved yet. Replacing it removes the red lines, and adds the green ones.
          </p>
          <Editor label="Difference" text={current.current.source} older={theirs.source} />
          <p>
            <button type="button" onClick={takeTheirs}>
              Discard my draft
            </button>
          </p>
        </>
      ),
    });
  }

  const tools = (
    <div class="row end">
      <span class="muted" role="status">
        {draft || !flow ? "Not saved" : `Revision ${flow.revision}`}
      </span>
      {draft && (
        <button type="button" onClick={place.drop}>
          Discard
        </button>
      )}
      {mayEdit && <Button label="Save" kind={draft || !flow ? "primary" : undefined} run={() => save()} />}
    </div>
  );
  return (
    <>
      {flow && base && flow.revision > base && (
        <Notice tone="warn">
          Revision {flow.revision} was deployed after you began to edit. Save shows the difference first.
        </Notice>
      )}
      <Card title="Source" tools={tools}>
        <Editor
          label="Source"
          text={source}
          base={base}
          problems={problems}
          onEdit={mayEdit ? edit : undefined}
        />
        <footer>{problems ? <Problems problems={problems} /> : <span class="muted">Checking…</span>}</footer>
      </Card>
    </>
  );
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
