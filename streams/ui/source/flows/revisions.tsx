import { type FlowName, parameter } from "../address";
import { flowApi } from "../api/client";
import { useLive } from "../api/live";
import type { Revision } from "../api/types";
import { dateText } from "../format";
import { Card, Loaded } from "../parts/basics";
import { Choice } from "../parts/filters";
import { Editor } from "../parts/lazy";

export function Revisions({ name, latest }: { name: FlowName; latest: number }) {
  const live = useLive<Revision[]>(flowApi(name, "/revisions"), { version: latest });
  return <Loaded live={live}>{(revisions) => <Difference newestFirst={revisions.toReversed()} />}</Loaded>;
}

function Difference({ newestFirst }: { newestFirst: Revision[] }) {
  const chosen = (name: string) => newestFirst.find(({ revision }) => String(revision) === parameter(name));
  const shown = chosen("revision") ?? newestFirst[0];
  if (!shown) return null;
  const older = chosen("against") ?? newestFirst.find(({ revision }) => revision < shown.revision);
  const options = newestFirst.map(({ revision, updated }) => [
    `${revision}`,
    `${revision} · ${dateText(updated)}`,
  ]);
  const tools = (
    <div class="row end">
      <Choice name="revision" label="Revision" any="The latest" options={options} />
      <span class="muted">against</span>
      <Choice name="against" label="Against" any="The one before" options={options} />
    </div>
  );
  return (
    <Card title={`Revision ${shown.revision}${older ? `, against ${older.revision}` : ""}`} tools={tools}>
      <Editor key={shown.revision} label="Source" text={shown.source} older={older?.source} />
    </Card>
  );
}
