import { parameter, queryString } from "../address";
import { api } from "../api/client";
import { useLive } from "../api/live";
import type { ExpiredEvents } from "../api/types";
import { Card, Empty, Loaded, Table, When } from "../parts/basics";

const BODY_CHARACTERS_SHOWN = 60;

export function Expired({ namespace }: { namespace: string }) {
  const url = api(`/events/${namespace}/expired${queryString({ after: parameter("after") })}`);
  const live = useLive<ExpiredEvents>(url, { every: 5000 });
  const next = live.data?.next;
  const tools = next && <a href={location.pathname + queryString({ after: next })}>Later ones</a>;
  return (
    <Card title={`Expired events of ${namespace}`} tools={tools}>
      <Loaded live={live}>
        {({ results }) =>
          results.length ? (
            <Table columns={["Name", "Key", "Id", "Came", "Expired", "Body"]}>
              {results.map((event, place) => (
                <tr key={place}>
                  <td>{event.name}</td>
                  <td>{event.key}</td>
                  <td class="muted">{event.eventId}</td>
                  <td>
                    <When date={event.date} />
                  </td>
                  <td>
                    <When date={event.expiryDate} />
                  </td>
                  <td class="wide">
                    <details>
                      <summary>{JSON.stringify(event.body).slice(0, BODY_CHARACTERS_SHOWN)}</summary>
                      <pre>{JSON.stringify(event.body, null, 2)}</pre>
                    </details>
                  </td>
                </tr>
              ))}
            </Table>
          ) : (
            <Empty>No event has expired unclaimed in the last 30 days.</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}
