// Moves an execution to the latest revision. The dialog first shows what a dry run says.

import { useEffect, useState } from "preact/hooks";
import { queryString } from "../address";
import { api, flowApi, Refusal, send, write } from "../api/client";
import { useLive } from "../api/live";
import type { Execution, Flow } from "../api/types";
import { Action } from "../parts/action";
import { Notice } from "../parts/basics";
import { isFinal } from "../states";

export function Migrate({ execution }: { execution: Execution }) {
  const state = execution.state.current;
  const applies = state === "FAILED" || !isFinal(state);
  const revision = useLive<Flow>(applies ? flowApi(execution) : undefined, { every: 5000 }).data?.revision;
  if (!applies || !revision || revision <= execution.flowRevision) return null;
  const query = { revision, ifAttempt: execution.metadata.attemptNumber };
  const url = api(`/executions/${execution.id}/migrate${queryString(query)}`);
  return (
    <Action label="Migrate" title={`Migrate to revision ${revision}?`} run={() => write("POST", url)}>
      <p>
        It keeps its id, and no task that has succeeded runs again.
        {state === "FAILED" && " It is restarted from what has failed."}
      </p>
      <DryRun url={`${url}&dryRun=true`} />
    </Action>
  );
}

function DryRun({ url }: { url: string }) {
  const [verdict, setVerdict] = useState({ tone: "quiet", text: "Checking whether its past fits…" });
  useEffect(() => {
    send("POST", url).then(
      () => setVerdict({ tone: "good", text: "Its past fits that revision." }),
      (error) => {
        if (!(error instanceof Refusal)) throw error;
        setVerdict({ tone: "warn", text: error.message });
      },
    );
  }, [url]);
  return <Notice tone={verdict.tone}>{verdict.text}</Notice>;
}
