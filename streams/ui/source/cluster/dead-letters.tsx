import { queryString } from "../address";
import { api, write } from "../api/client";
import { useLive } from "../api/live";
import type { Letter, Page } from "../api/types";
import { Action } from "../parts/action";
import { Card, Empty, Loaded, Table, When } from "../parts/basics";
import { Pager, paging } from "../parts/pager";
import { useSession } from "../session";

export function DeadLetters() {
  const live = useLive<Page<Letter>>(api(`/cluster/dead-letters${queryString(paging())}`), { every: 3000 });
  return (
    <Card title="Dead letters">
      <Loaded live={live}>
        {({ results, total }) =>
          total ? (
            <>
              <Table columns={["Number", "Date", "Topic", "Reason", "Actions"]}>
                {results.map((letter) => (
                  <Row key={letter.number} letter={letter} />
                ))}
              </Table>
              <Pager total={total} noun="dead letter" />
            </>
          ) : (
            <Empty>Every record could be processed.</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}

function Row({ letter }: { letter: Letter }) {
  const { number, topic } = letter;
  const url = api(`/cluster/dead-letters/${number}`);
  const again = letter.retried.length > 0;
  const mayRetry =
    useSession().grants.some(({ role, tenant }) => role === "admin" && !tenant) && !letter.truncated;
  return (
    <tr>
      <td>{number}</td>
      <td>
        <When date={letter.date} />
      </td>
      <td class="muted">{topic}</td>
      <td class="wide">
        <details>
          <summary>{letter.reason}</summary>
          <pre>{`${letter.key ?? "(no key)"}\n${letter.value ?? "(no value)"}${letter.shortened ? "…" : ""}`}</pre>
          {letter.truncated && <p class="muted">The record was too large, so only its start was kept.</p>}
          {letter.shortened && <span class="muted">This is only its start. </span>}
          <a href={url} download={`dead-letter-${number}.json`}>
            Download it whole
          </a>
        </details>
      </td>
      <td>
        {mayRetry && (
          <Action
            label={again ? "Retry again" : "Retry"}
            title={`Retry dead letter ${number}?`}
            run={() =>
              write("POST", `${url}/retry${queryString({ again, ifRetries: letter.retried.length })}`)
            }
          >
            <p>Its record is sent to {topic} again.</p>
          </Action>
        )}
      </td>
    </tr>
  );
}
