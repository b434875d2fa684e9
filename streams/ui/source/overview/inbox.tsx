// The pauses that wait for a person.

import { address, executionLink, type FlowName, queryString } from "../address";
import { api, write } from "../api/client";
import type { Approval, Input } from "../api/types";
import { Action } from "../parts/action";
import { Heading, Item, When } from "../parts/basics";
import { NamespaceChoice } from "../parts/filters";
import { InputFields, multipart } from "../parts/inputs";
import { Results } from "../parts/results";
import { CurrentNamespace, mayApprove } from "../roles";
import { useSession } from "../session";

interface Pause {
  taskRunId: string;
  taskId?: string;
  value?: string;
  since: string;
  until?: string;
  description?: string;
  approval?: Approval;
  inputs?: Input[];
}

interface Paused extends FlowName {
  id: string;
  pauses: Pause[];
}

export const InboxView = () => (
  <>
    <Heading title="Inbox">
      <NamespaceChoice />
    </Heading>
    <Results<Paused>
      title="Pauses"
      route="/inbox"
      query={address.value.query}
      noun="paused execution"
      empty="Nothing waits for a person."
    >
      {(results) => results.map((each) => <Pauses key={each.id} execution={each} />)}
    </Results>
  </>
);

function Pauses({ execution }: { execution: Paused }) {
  return (
    <CurrentNamespace.Provider value={execution.namespace}>
      {execution.pauses.map((pause) => (
        <Open key={pause.taskRunId} execution={execution} pause={pause} />
      ))}
    </CurrentNamespace.Provider>
  );
}

function Open({ execution, pause }: { execution: Paused; pause: Pause }) {
  const { taskRunId, taskId, value, since, until, description, approval, inputs = [] } = pause;
  const name = (taskId ?? "Paused by hand") + (value === undefined ? "" : ` [${value}]`);
  const url = api(`/executions/${execution.id}/resume${queryString({ taskRunId, ifPausedAt: since })}`);
  const resume = mayApprove(useSession(), approval) && (
    <Action
      label="Resume"
      needs="approver"
      kind="primary"
      title={`Resume ${taskId ? `${name} of ` : ""}${execution.flowId}`}
      run={(fields) => write("POST", url, multipart(inputs, fields))}
    >
      {description && <p class="text">{description}</p>}
      <InputFields inputs={inputs} />
    </Action>
  );
  return (
    <Item flow={execution} to={executionLink(execution, execution.id)} aside={resume}>
      <p>
        <b>{name}</b>{" "}
        <span class="muted">
          since <When date={since} />
          {until && ", until "}
          {until && <When date={until} />}
        </span>
      </p>
      <p class="mono muted">{execution.id}</p>
      {description && <p class="text">{description.trim()}</p>}
      {inputs.length > 0 && <p class="muted">Inputs: {inputs.map(({ id }) => id).join(", ")}</p>}
      {approval && <p class="muted">{approvalText(approval)}</p>}
    </Item>
  );
}

function approvalText({ users = [], groups = [], excluded, needed = 1, given = [] }: Approval) {
  const named = [...users, ...groups.map((each) => `the group ${each}`)].join(", ") || "anybody with a name";
  const done = `Approved by ${given.length} of ${needed}${given.length ? `: ${given.join(", ")}` : ""}`;
  return `May resume: ${named}${excluded ? `, but not ${excluded}` : ""}. ${done}.`;
}
