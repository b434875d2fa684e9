import { type FlowName, parameter } from "../address";
import { flowApi } from "../api/client";
import { useLive } from "../api/live";
import type { Revision } from "../api/types";
import { dateText } from "../format";
import { Action } from "../parts/action";
import { Card, Loaded } from "../parts/basics";
import { Choice } from "../parts/filters";
import { Editor } from "../parts/lazy";
import { replaceFlow } from "./editing";

export function Revisions({ name, latest }: { name: FlowName; latest: number }) {
  const live = useLive<Revision[]>(flowApi(name, "/revisions"), { version: latest });
  return (
    <Loaded live={live}>
      {(revisions) => <Difference name={name} newestFirst={revisions.toReversed()} />}
    </Loaded>
  );
}

function Difference({ name, newestFirst }: { name: FlowName; newestFirst: Revision[] }) {
  const [latest] = newestFirst;
  const chosen = (key: string) => newestFirst.find(({ revision }) => String(revision) === parameter(key));
  const shown = chosen("revision") ?? latest;
  if (!shown || !latest) return null;
  const older = chosen("against") ?? newestFirst.find(({ revision }) => revision < shown.revision);
  const options = newestFirst.map(({ revision, updated, dialect }) => [
    `${revision}`,
    `${revision} · ${dateText(updated)} · dialect ${dialect}`,
  ]);
  const tools = (
    <div class="row end">
      <Choice name="revision" label="Revision" any="The latest" options={options} />
      <span class="muted">against</span>
      <Choice name="against" label="Against" any="The one before" options={options} />
      {shown.source !== latest.source && (
        <Action
          needs="author"
          label="Restore"
          title={`Restore revision ${shown.revision}?`}
          run={() => replaceFlow(name, latest.revision, shown.source)}
        >
          <p>It is deployed as a new revision, with these changes to revision {latest.revision}.</p>
          <Editor label="Difference" text={shown.source} older={latest.source} />
        </Action>
      )}
    </div>
  );
  return (
    <Card title={`Revision ${shown.revision}${older ? `, against ${older.revision}` : ""}`} tools={tools}>
      <Editor key={shown.revision} label="Source" text={shown.source} older={older?.source} />
    </Card>
  );
}
