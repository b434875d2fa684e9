import { executionLink, flowLink, queryString } from "../address";
import type { Execution } from "../api/types";
import { now } from "../clock";
import { labelLink } from "../executions/table";
import { elapsedText, shortType } from "../format";
import { Fact, Labels, ownLabels, When } from "../parts/basics";
import { isFinal } from "../states";

export function Facts({ execution }: { execution: Execution }) {
  const { state, trigger, parentId, flowRevision, labels } = execution;
  const { executionId, namespace, flowId, taskRunId } = trigger?.variables ?? {};
  const origin =
    typeof executionId === "string" && typeof namespace === "string" && typeof flowId === "string" ? (
      <a href={executionLink({ namespace, flowId }, executionId)}>
        {namespace}.{flowId}
      </a>
    ) : null;
  return (
    <dl class="facts">
      <Fact name="Started">
        <When date={state.startDate} />
      </Fact>
      <Fact name="Duration">{elapsedText(state, now(!isFinal(state.current)))}</Fact>
      <Fact name="Revision">
        <a href={flowLink(execution, "revisions") + queryString({ revision: flowRevision })}>
          {flowRevision}
        </a>
      </Fact>
      <Fact name="Trigger">{trigger && `${trigger.id} (${shortType(trigger.type)})`}</Fact>
      <Fact name={taskRunId ? "Parent" : "Upstream"}>{origin}</Fact>
      <Fact name="Replay of">{parentId && <a href={executionLink(execution, parentId)}>{parentId}</a>}</Fact>
      <Fact name="By">{execution.actor}</Fact>
      <Fact name="Labels">{ownLabels(labels).length > 0 && <Labels labels={labels} to={labelLink} />}</Fact>
    </dl>
  );
}
