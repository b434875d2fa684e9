import { executionLink, type FlowName } from "../address";
import { flowApi } from "../api/client";
import { useLive } from "../api/live";
import type { Slots } from "../api/types";
import { numberText } from "../format";
import { Card, Empty, Loaded } from "../parts/basics";

export function SlotsTab({ name }: { name: FlowName }) {
  const live = useLive<Slots>(flowApi(name, "/slots"), { every: 1000 });
  const list = (ids: string[]) =>
    ids.length ? (
      <ol class="executions">
        {ids.map((id) => (
          <li key={id}>
            <a class="mono" href={executionLink(name, id)}>
              {id}
            </a>
          </li>
        ))}
      </ol>
    ) : (
      <Empty>None.</Empty>
    );
  return (
    <Loaded live={live}>
      {({ limit, holders, queued, nextInLine }) =>
        limit || holders.length || queued ? (
          <div class="columns">
            <Card title="Slot holders" tools={<span class="muted">The limit is {numberText(limit)}</span>}>
              {list(holders)}
            </Card>
            <Card title="Queue" tools={<span class="muted">{numberText(queued)} waiting</span>}>
              {list(nextInLine)}
            </Card>
          </div>
        ) : (
          <Empty>This flow has no concurrency limit.</Empty>
        )
      }
    </Loaded>
  );
}
