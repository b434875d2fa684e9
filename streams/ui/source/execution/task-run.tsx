import { executionLink, setQuery } from "../address";
import type { Execution, Redelivery, TaskRun } from "../api/types";
import { now } from "../clock";
import { elapsedText, uncoloured } from "../format";
import { Badge, Card, Notice, Table, When } from "../parts/basics";
import { isFinal, TONES } from "../states";
import { Replay } from "./actions";
import { isImported, nameOf } from "./runs";
import { Value } from "./value";

const CAUSES: Record<string, string> = {
  WORKER_LOST: "The worker was lost",
  WORKER_STOPPED: "The worker was stopped",
};

export function TaskRunDetails({ execution, run }: { execution: Execution; run: TaskRun }) {
  const { attempts, deliveries, error, outputs, redeliveries = [], state } = run;
  const child = outputs?.executionId;
  const tools = (
    <div class="row end">
      {!!deliveries && (
        <span class="muted">{deliveries === 1 ? "1 delivery" : `${deliveries} deliveries`}</span>
      )}
      {typeof child === "string" && <a href={executionLink(execution, child)}>Open its execution</a>}
      {isFinal(execution.state.current) && !isImported(execution) && (
        <Replay execution={execution} from={run} />
      )}
      <button type="button" onClick={() => setQuery({ taskRunId: null })}>
        Close
      </button>
    </div>
  );
  return (
    <Card title={`Task run ${nameOf(run)}`} tools={tools}>
      {error && <Notice tone={TONES[state.current]}>{uncoloured(error)}</Notice>}
      <Table columns={["Attempt", "State", "Started", "Duration", "Worker"]}>
        {(attempts ?? [{ state }]).map((attempt, number) => (
          <tr key={number}>
            <td>{number + 1}</td>
            <td>
              <Badge state={attempt.state.current} />
            </td>
            <td>
              <When date={attempt.state.startDate} />
            </td>
            <td>{elapsedText(attempt.state, now(!isFinal(attempt.state.current)))}</td>
            <td class="wide muted">{attempt.workerId}</td>
          </tr>
        ))}
      </Table>
      {redeliveries.length > 0 && <Redeliveries all={redeliveries} />}
      {outputs && Object.keys(outputs).length > 0 && (
        <div class="padded">
          <Value value={{ outputs }} executionId={execution.id} />
        </div>
      )}
    </Card>
  );
}

const Redeliveries = ({ all }: { all: Redelivery[] }) => (
  <Table columns={["Delivered again", "Cause", "Its work", "Worker"]}>
    {all.map(({ date, cause, attaches, workerId }, number) => (
      <tr key={number}>
        <td>
          <When date={date} />
        </td>
        <td>{CAUSES[cause] ?? cause}</td>
        <td>{attaches ? "Went on" : "May have begun"}</td>
        <td class="wide muted">{workerId}</td>
      </tr>
    ))}
  </Table>
);
